// tape's side of differential.py.
#include <tape/dlpack.h>
#include <tape/nn.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <numeric>

namespace {

using namespace tape;
using Numbers = std::vector<std::int64_t>;
using Case = Tensor (*)(const Tensors& x, const Numbers& n);

Padding padding(std::int64_t same) { return same != 0 ? Padding::same : Padding::valid; }

// clang-format off
#define CASE(name, ...) {name, []([[maybe_unused]] const Tensors& x, [[maybe_unused]] const Numbers& n) -> Tensor { return __VA_ARGS__; }}
const std::map<std::string, Case> cases = {
  CASE("add", x[0] + x[1]),
  CASE("multiply", x[0] * x[1]),
  CASE("divide", x[0] / x[1]),
  CASE("maximum", maximum(x[0], x[1])),
  CASE("pow", pow(x[0], 1.7)),
  CASE("scale", x[0] * 0.3),
  CASE("relu", relu(x[0])),
  CASE("gelu", gelu(x[0])),
  CASE("exp", exp(x[0])),
  CASE("rsqrt", rsqrt(x[0])),
  CASE("gelu_tanh", gelu_tanh(x[0])),
  CASE("log_sigmoid", log_sigmoid(x[0])),
  CASE("asinh", asinh(x[0])),
  CASE("hypot", hypot(x[0], x[1])),
  CASE("logaddexp", logaddexp(x[0], x[1])),
  CASE("where", where(x[0] > x[1], x[0], x[1])),
  CASE("cast", cast(x[0], DType::float64)),
  CASE("concat", concat(x, n[0])),
  CASE("pad", pad(x[0], {{0, 0}, {n[0], n[1]}, {n[1], n[0]}}, 2)),
  CASE("reflect", pad(x[0], {{0, 0}, {n[0], n[1]}, {n[1], n[0]}}, PadMode::reflect)),
  CASE("roll", roll(x[0], 3, n[0])),
  CASE("tril", tril(x[0], n[0])),
  CASE("at_add", x[0].at(indexing::ellipsis, indexing::Range(n[0], {}, 2)).add(x[1])),
  CASE("scatter_add_along_axis", scatter_add_along_axis(x[0], x[1], x[2], n[0])),
  CASE("searchsorted", searchsorted(x[0], x[1])),
  CASE("sum", sum(x[0], n)),
  CASE("mean", mean(x[0], n)),
  CASE("max", max(x[0], n)),
  CASE("variance", variance(x[0], n)),
  CASE("norm", norm(x[0], n)),
  CASE("logsumexp", logsumexp(x[0], n)),
  CASE("cumsum", cumsum(x[0], n[0])),
  CASE("argmax", argmax(x[0], n[0])),
  CASE("sort", sort(x[0], n[0])),
  CASE("top_k", top_k(x[0], n[0]).values),
  CASE("softmax", softmax(x[0], n[0])),
  CASE("log_softmax", log_softmax(x[0], n[0])),
  CASE("cross_entropy", softmax_cross_entropy(x[0], x[1])),
  CASE("layer_norm", layer_norm(x[0], x[1], x[2])),
  CASE("rms_norm", rms_norm(x[0], x[1])),
  CASE("smoothed_cross_entropy", cross_entropy(x[0], x[1], {.label_smoothing = 0.1, .ignored_class = 0})),
  CASE("batch_norm", nn::BatchNorm(x[0].dim(-1), {.dtype = x[0].dtype()})(x[0], nn::Mode::training)),
  CASE("gather", gather(x[0], x[1], n[0])),
  CASE("take_along_axis", take_along_axis(x[0], x[1], n[0])),
  CASE("segment_sum", segment_sum(x[0], x[1], n[0])),
  CASE("scatter_update", scatter_update(x[0], x[1], x[2])),
  CASE("matmul", matmul(x[0], x[1])),
  CASE("linear", linear(x[0], x[1], x[2])),
  CASE("einsum", einsum("bik,kjb->jib", x)),
  CASE("attention", attention(x[0], x[1], x[2], {.causal = n[0] != 0})),
  CASE("conv2d", conv2d(x[0], x[1], {n[0], padding(n[1])})),
  CASE("conv2d_transpose", conv2d_transpose(x[0], x[1], {n[0]})),
  CASE("padded_conv2d", conv2d(x[0], x[1], {.strides = n[0], .pads = {{n[1], n[2]}, {n[2], n[1]}}})),
  CASE("conv1d", conv1d(x[0], x[1], {.strides = n[0], .pads = {{n[1], n[1]}}})),
  CASE("conv3d", conv3d(x[0], x[1], {.strides = n[0]})),
  CASE("max_pool3d", max_pool3d(x[0], {n[0], n[1]})),
  CASE("resize2d", resize2d(x[0], {n[0], n[1]}, {.align_corners = n[2] != 0})),
  CASE("max_pool2d", max_pool2d(x[0], {n[0], n[1]})),
  CASE("avg_pool2d", avg_pool2d(x[0], {n[0], n[1]})),
};
// clang-format on

// Its axes keep their order in memory.
Tensor moved(DLManagedTensor* array, Device device) {
  Numbers order(array->dl_tensor.ndim);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](auto axis) { return array->dl_tensor.strides[axis]; });
  Numbers inverse = order;
  for (std::size_t i = 0; i < order.size(); ++i) inverse[order[i]] = static_cast<std::int64_t>(i);
  return transpose(transpose(from_dlpack(array), order).to(device), inverse);
}

}  // namespace

// `arrays` holds the inputs and then the output's gradient, which may be null. It gets the float inputs'
// gradients, and then the output.
extern "C" bool run_case(const char* name, bool on_cuda, DLManagedTensor** arrays, int inputs,
                         const std::int64_t* numbers, int count) try {
  const DeviceScope scope(on_cuda ? Device::cuda() : Device::cpu());
  Tensors x;
  Tensors sources;
  for (int i = 0; i < inputs; ++i) {
    x.push_back(moved(arrays[i], default_device()));
    if (x.back().dtype() >= DType::float16 && arrays[inputs] != nullptr) sources.push_back(x.back());
  }
  GradientTape tape;
  tape.watch(sources);
  const Tensor y = cases.at(name)(x, {numbers, numbers + count});
  Tensors results =
      sources.empty() ? Tensors() : tape.gradient(y, sources, {{moved(arrays[inputs], default_device())}});
  results.push_back(y);
  // PyTorch cannot take negative strides, so each is copied.
  for (std::size_t i = 0; i < results.size(); ++i)
    arrays[i] = to_dlpack(pad(results[i], Paddings(results[i].rank())).to(Device::cpu()));
  return true;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return false;
}

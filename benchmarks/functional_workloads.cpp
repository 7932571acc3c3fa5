// vmap and Jacobians, without compile(). torch_func.py has the same workloads, from the same inputs.
#include "science.h"

namespace bench {
namespace {

using namespace tape;

using ExampleLoss = Tensor (*)(const Tensors& weights, const Tensor& x, const Tensor& y);

Step gradients_of_each(ExampleLoss loss, const Tensors& weights, const Tensor& x, const Tensor& y) {
  const auto of_one = [loss](const Tensors& at, const Tensor& input, const Tensor& label) {
    return value_and_gradients([&](const Tensors& w) { return loss(w, input, label); }, at).second;
  };
  const auto of_each = vmap(of_one, {.in_axes = {std::nullopt, 0, 0}});
  return step_for({[=](const Tensors& at) { return of_each(at, x, y); }, weights});
}

Tensors float_weights(const std::vector<Shape>& shapes) {
  Tensors weights;
  weights.reserve(shapes.size());
  for (const Shape& shape : shapes)
    weights.push_back(wave(shape, 0.7 + 0.1 * static_cast<double>(weights.size()), 0.1, 0, DType::float32));
  return weights;
}

Tensor classes(const Shape& shape, std::int64_t count) {
  return cast(wave(shape, 0.67, 0.499, 0.5) * count, DType::int64);
}

Step per_example_cnn(Inputs& /*in*/, std::int64_t scale) {
  const ExampleLoss loss = [](const Tensors& w, const Tensor& image, const Tensor& label) {
    Tensor h = expand_dims(image, 0);
    for (int i = 0; i < 3; ++i)
      h = avg_pool2d(tanh(conv2d(h, w[i], {.padding = Padding::same})), {.window = 2});
    return softmax_cross_entropy(matmul(reshape(h, {-1}), w[3]), label);
  };
  return gradients_of_each(loss, float_weights({{3, 3, 3, 32}, {3, 3, 32, 64}, {3, 3, 64, 64}, {1024, 10}}),
                           wave({64 * scale, 32, 32, 3}, 0.21, 1, 0, DType::float32),
                           classes({64 * scale}, 10));
}

Step per_example_transformer(Inputs& /*in*/, std::int64_t scale) {
  const ExampleLoss loss = [](const Tensors& w, const Tensor& tokens, const Tensor& label) {
    Tensor h = gather(w[0], tokens);
    const Tensors heads =
        unstack(transpose(reshape(matmul(layer_norm(h, 1, 0), w[1]), {64, 3, 4, 32}), {1, 2, 0, 3}));
    h += matmul(reshape(transpose(attention(heads[0], heads[1], heads[2]), {1, 0, 2}), {64, 128}), w[2]);
    h += matmul(tanh(matmul(layer_norm(h, 1, 0), w[3])), w[4]);
    return softmax_cross_entropy(matmul(mean(h, 0), w[5]), label);
  };
  return gradients_of_each(
      loss, float_weights({{2000, 128}, {128, 384}, {128, 128}, {128, 512}, {512, 128}, {128, 10}}),
      classes({32 * scale, 64}, 2000), classes({32 * scale}, 10));
}

}  // namespace

std::vector<Workload> functional_workloads() {
  return {workload_of("func.bundle", bundle_adjustment),
          workload_of("func.jacobian_tall", tall_jacobian),
          workload_of("func.hessian_rosenbrock", rosenbrock_hessian),
          workload_of("func.per_example", per_example_gradients),
          {"func.per_example_cnn", per_example_cnn},
          {"func.per_example_transformer", per_example_transformer}};
}

}  // namespace bench

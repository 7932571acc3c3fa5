// The cases that make_cases.py wrote: values, gradients, tangents and both Hessian-vector products.
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "ops/op_case.h"
#include "support/files.h"

namespace {

using Json = nlohmann::json;

// A case's attributes.
struct Attributes {
  const Json& json;

  int integer(const char* key) const { return json.at(key).get<int>(); }
  bool flag(const char* key) const { return json.at(key).get<bool>(); }
  std::string text(const char* key) const { return json.at(key).get<std::string>(); }
  std::vector<std::int64_t> list(const char* key) const {
    return json.at(key).get<std::vector<std::int64_t>>();
  }
  Size2d size(const char* key) const { return {list(key).at(0), list(key).at(1)}; }

  int axis() const { return integer("axis"); }
  Paddings paddings() const { return json.at("paddings").get<Paddings>(); }
  Padding padding() const { return text("padding") == "same" ? Padding::same : Padding::valid; }
  ConvOptions conv() const { return {size("strides"), padding(), size("dilations")}; }
  PoolOptions pool() const { return {size("window"), size("strides"), padding()}; }
  PadMode mode() const {
    using enum PadMode;
    return std::map<std::string, PadMode>{
        {"reflect", reflect}, {"symmetric", symmetric}, {"edge", edge}, {"wrap", wrap}}
        .at(text("mode"));
  }
};

// clang-format off
Tensors call_by_name(const std::string& op, const Tensors& x, const Attributes& a) {
#define CALL(name, ...) if (op == #name) return as_list(tape::name(__VA_ARGS__));
#define UNARY(name) CALL(name, x[0])
#define BINARY(name) CALL(name, x[0], x[1])
#define TERNARY(name) CALL(name, x[0], x[1], x[2])
#define REDUCE(name) CALL(name, x[0], a.list("axes"), a.flag("keep_dims"))
#define ALONG(name) CALL(name, x[0], a.axis())
#define SEGMENT(name) CALL(name, x[0], x[1], a.integer("segments"))
  UNARY(negative) UNARY(abs) UNARY(sign) UNARY(square) UNARY(sqrt) UNARY(rsqrt) UNARY(reciprocal) UNARY(exp)
  UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
  UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(erf) UNARY(floor) UNARY(ceil) UNARY(round) UNARY(sigmoid)
  UNARY(softplus) UNARY(relu) UNARY(leaky_relu) UNARY(elu) UNARY(gelu) UNARY(silu)
  BINARY(add) BINARY(subtract) BINARY(multiply) BINARY(divide) BINARY(pow) BINARY(atan2) BINARY(maximum)
  BINARY(minimum) BINARY(less) BINARY(greater_equal) BINARY(gather_nd) BINARY(matmul)
  BINARY(softmax_cross_entropy) BINARY(sigmoid_cross_entropy) BINARY(mean_squared_error)
  TERNARY(where) TERNARY(clip) TERNARY(linear) TERNARY(layer_norm) TERNARY(scatter_add) TERNARY(scatter_update)
  TERNARY(tensor_scatter_update) TERNARY(tensor_scatter_add) TERNARY(tensor_scatter_sub)
  TERNARY(tensor_scatter_min) TERNARY(tensor_scatter_max)
  REDUCE(sum) REDUCE(mean) REDUCE(prod) REDUCE(max) REDUCE(min) REDUCE(logsumexp) REDUCE(variance) REDUCE(norm)
  ALONG(argmax) ALONG(argmin) ALONG(cumsum) ALONG(cumprod) ALONG(sort) ALONG(argsort) ALONG(softmax)
  ALONG(log_softmax) ALONG(expand_dims) ALONG(unstack)
  SEGMENT(segment_sum) SEGMENT(segment_mean) SEGMENT(segment_max)
  CALL(add_n, x)
  CALL(top_k, x[0], a.integer("k"))
  CALL(concat, x, a.axis())
  CALL(stack, x, a.axis())
  CALL(split, x[0], a.integer("parts"), a.axis())
  CALL(split_sizes, x[0], a.list("sizes"), a.axis())
  CALL(reshape, x[0], a.list("shape"))
  CALL(broadcast_to, x[0], a.list("shape"))
  CALL(tile, x[0], a.list("repeats"))
  CALL(transpose, x[0], a.list("axes"))
  CALL(squeeze, x[0], a.list("axes"))
  CALL(flip, x[0], a.list("axes"))
  CALL(roll, x[0], a.integer("shift"), a.axis())
  CALL(slice, x[0], a.axis(), a.integer("start"), a.integer("stop"), a.integer("step"))
  CALL(pad, x[0], a.paddings(), x[1])
  CALL(gather, x[0], x[1], a.axis())
  CALL(take_along_axis, x[0], x[1], a.axis())
  CALL(scatter_nd, x[0], x[1], a.list("shape"))
  CALL(einsum, a.text("equation"), x)
  CALL(conv2d, x[0], x[1], a.conv())
  CALL(conv2d_transpose, x[0], x[1], a.conv())
  CALL(max_pool2d, x[0], a.pool())
  CALL(avg_pool2d, x[0], a.pool())
  CALL(attention, x[0], x[1], x[2], {.mask = x.size() > 3 ? x[3] : Tensor(), .causal = a.flag("causal")})
  if (op == "pad_mode") return {pad(x[0], a.paddings(), a.mode())};
  throw std::logic_error("no call for " + op);
}
// clang-format on

// The fixed weights and tangents of make_cases.py.
Tensor pattern(const Tensor& like, double rate, double phase) {
  Values values(like.size());
  for (std::size_t k = 0; k < values.size(); ++k) values[k] = std::sin(rate * k + phase);
  return cast(from_span(values, like.shape()), like.dtype());
}

class ReferenceCase {
 public:
  ReferenceCase(const Json& json, DType dtype) : json_(json), dtype_(dtype) {
    for (const Json& input : json.at("inputs")) inputs_.push_back(decode(input));
  }

  void check_values() const {
    const Tensors outputs = call();
    REQUIRE(outputs.size() == json_.at("outputs").size());
    for (std::size_t j = 0; j < outputs.size(); ++j) expect("outputs", j, outputs[j], 1e-8);
  }

  void check_derivatives() const {
    Tensors sources, tangents;
    std::vector<std::size_t> positions;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].dtype() != dtype_) continue;
      positions.push_back(i);
      sources.push_back(inputs_[i]);
      tangents.push_back(pattern(inputs_[i], 1.3, i + 0.5));
    }
    GradientTape outer;
    outer.watch(sources);
    ForwardAccumulator forward(sources[0], tangents[0]);
    for (std::size_t i = 1; i < sources.size(); ++i) forward.watch(sources[i], tangents[i]);
    GradientTape inner;
    inner.watch(sources);

    const Tensors outputs = call();
    Tensor loss = zeros({}, dtype_);
    for (std::size_t j = 0; j < outputs.size(); ++j) {
      const Tensor& y = outputs[j];
      if (y.dtype() != dtype_) continue;
      expect("jvp", j, forward.jvp(y, Unconnected::zero));
      loss += sum(pattern(y, 0.7, j + 0.3) * (y + y * y / 2));
    }
    const Tensors gradients = inner.gradient(loss, sources, {.unconnected = Unconnected::zero});
    for (std::size_t i = 0; i < sources.size(); ++i) {
      expect("gradients", positions[i], gradients[i]);
      expect("hvp", positions[i], forward.jvp(gradients[i], Unconnected::zero));
    }
    const Tensors second = outer.gradient(gradients, sources, {tangents, Unconnected::zero});
    for (std::size_t i = 0; i < sources.size(); ++i) expect("hvp", positions[i], second[i]);
  }

 private:
  Tensor decode(const Json& encoded) const {
    const Attributes fields{encoded};
    const std::map<std::string, DType> dtypes = {
        {"float64", dtype_}, {"int32", DType::int32}, {"int64", DType::int64}, {"bool", DType::boolean}};
    return cast(from_span(encoded.at("data").get<Values>(), fields.list("shape")),
                dtypes.at(fields.text("dtype")));
  }

  Tensors call() const {
    return call_by_name(json_.at("op").get<std::string>(), inputs_, {json_.at("args")});
  }

  // The derivatives come from finite differences, so they are less exact than the values.
  void expect(const char* key, std::size_t i, const Tensor& actual, double float64_tolerance = 2e-6) const {
    INFO(key << ' ' << i);
    Tensor expected = decode(json_.at(key).at(i));
    // A derivative that is nothing but their noise has no scale to follow.
    if (expected.dtype() >= DType::float32 && all(abs(expected) < 1e-9).item<bool>())
      expected = zeros_like(expected);
    CHECK(same(actual, expected, dtype_ == DType::float32 ? 1e-4 : float64_tolerance));
  }

  const Json& json_;
  DType dtype_;
  Tensors inputs_;
};

}  // namespace

TEST_CASE("ops match TensorFlow's values and derivatives", "[ops][reference]") {
  const DeviceScope scope(device_under_test());
  const Json cases = Json::parse(read_file(source_path("tests/reference/cases.json")));
  REQUIRE(!cases.empty());
  for (std::size_t i = 0; i < cases.size(); ++i) {
    for (const DType dtype : {DType::float64, DType::float32}) {
      INFO("case " << i << ", " << cases[i].at("op") << " in " << dtype);
      const ReferenceCase reference(cases[i], dtype);
      CHECK_NOTHROW(reference.check_values());
      if (cases[i].contains("gradients")) CHECK_NOTHROW(reference.check_derivatives());
    }
  }
}

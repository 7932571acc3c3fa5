// vmap and Jacobians, without compile(). torch_func.py has the same workloads, from the same inputs.
#include <tape/functional.h>

#include "harness.h"

namespace bench {
namespace {

using namespace tape;
using indexing::Range;

// A formula, so that Python can make the same values.
Tensor wave(const Shape& shape, double c, double scale = 1, double offset = 0, DType dtype = DType::float64) {
  const Tensor i = arange(0, zeros(shape).size(), 1, DType::float64);
  return cast(reshape(offset + scale * sin(c * (i * (1 + mod(i, 7))) + c), shape), dtype);
}

Step step_for(const std::function<Tensors()>& run) {
  const auto results = [run] {
    std::vector<Floats> lists;
    for (const Tensor& result : run()) lists.push_back(result.to_vector<float>());
    return lists;
  };
  return {run, results};
}

Tensor cross(const Tensor& a, const Tensor& b) {
  return roll(a, -1, 0) * roll(b, 1, 0) - roll(a, 1, 0) * roll(b, -1, 0);
}

Tensor reprojection_error(const Tensor& v, const Tensor& feature) {
  const Tensor x = v(Range(11, 14)) - v(Range(3, 6));
  const Tensor theta = sqrt(sum(square(v(Range(0, 3)))));
  const Tensor w = v(Range(0, 3)) / theta;
  const Tensor c = cos(theta);
  const Tensor seen = x * c + cross(w, x) * sin(theta) + w * (sum(w * x) * (1 - c));
  const Tensor flat = seen(Range(0, 2)) / seen[2];
  const Tensor r2 = sum(square(flat));
  return v[14] * (flat * (1 + v[9] * r2 + v[10] * square(r2)) * v[6] + v(Range(7, 9)) - feature);
}

Step bundle(Inputs& /*in*/, std::int64_t scale) {
  const Tensor blocks = wave({2000 * scale, 15}, 0.9, 0.1) +
                        tensor<double>({0.3, -0.2, 0.4, 0, 0, 0, 4, 0, 0, 0, 0, 1, 1, 6, 1});
  const Tensor features = wave({2000 * scale, 2}, 0.4);
  const auto jacobians = vmap([](const Tensor& block, const Tensor& feature) {
    return jacobian([&](const Tensor& v) { return reprojection_error(v, feature); }, block);
  });
  return step_for([=] { return Tensors{jacobians(blocks, features)}; });
}

Step jacobian_tall(Inputs& /*in*/, std::int64_t scale) {
  const Tensor t = linspace(0, 5, 2000 * scale, DType::float64);
  const Function residuals = [t](const Tensor& p) {
    return p[0] * exp(-p[1] * t) + p[2] * sin(p[3] * t + p[4]) + p[5];
  };
  return step_for([=, p = wave({6}, 0.33, 0.3, 1)] { return Tensors{jacobian(residuals, p)}; });
}

Step hessian_rosenbrock(Inputs& /*in*/, std::int64_t scale) {
  const Function rosenbrock = [](const Tensor& v) {
    const Tensor head = slice(v, 0, 0, -1);
    return sum(100 * square(slice(v, 0, 1, v.size()) - square(head)) + square(1 - head));
  };
  return step_for([=, v = wave({500 * scale}, 0.33)] { return Tensors{hessian(rosenbrock, v)}; });
}

using ExampleLoss = Tensor (*)(const Tensors& weights, const Tensor& x, const Tensor& y);

Step gradients_of_each(ExampleLoss loss, const Tensors& weights, const Tensor& x, const Tensor& y) {
  const auto of_one = [loss](const Tensors& at, const Tensor& input, const Tensor& label) {
    return value_and_gradients([&](const Tensors& w) { return loss(w, input, label); }, at).second;
  };
  return step_for(
      [=, of_each = vmap(of_one, {.in_axes = {std::nullopt, 0, 0}})] { return of_each(weights, x, y); });
}

Step per_example(Inputs& /*in*/, std::int64_t scale) {
  const ExampleLoss loss = [](const Tensors& w, const Tensor& x, const Tensor& y) {
    return square(matmul(tanh(matmul(x, w[0]) + w[1]), w[2]) - y);
  };
  return gradients_of_each(loss, {wave({20, 32}, 0.7, 0.3), wave({32}, 0.9, 0.1), wave({32}, 1.1, 0.3)},
                           wave({256 * scale, 20}, 0.21), wave({256 * scale}, 0.67));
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
  return {{"func.bundle", bundle},
          {"func.jacobian_tall", jacobian_tall},
          {"func.hessian_rosenbrock", hessian_rosenbrock},
          {"func.per_example", per_example},
          {"func.per_example_cnn", per_example_cnn},
          {"func.per_example_transformer", per_example_transformer}};
}

}  // namespace bench

// tape's side, in public calls alone. libtorch/workloads.cpp has the same workloads, from the same inputs.
#include <tape/compile.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <memory>

#include "harness.h"

namespace bench {
namespace {

using namespace tape;
using Activation = Tensor (*)(Operand);

Tensor normal(Inputs& in, const Indices& shape, float deviation = 1) {
  return from_span(in.normal(shape, deviation), shape);
}
Tensor integers(Inputs& in, std::int64_t high, std::int64_t count) {
  return from_span(in.integers(high, count), {count});
}
Variable parameter(Inputs& in, const Indices& shape) { return Variable(normal(in, shape, 0.05F)); }

std::vector<Floats> floats_of(const Tensors& tensors) {
  std::vector<Floats> lists;
  for (const Tensor& tensor : tensors) lists.push_back(tensor.to_vector<float>());
  return lists;
}

using Loss = std::function<Tensor()>;

Tensors loss_and_gradients(const Variables& variables, const Loss& loss) {
  GradientTape tape;
  const Tensor value = loss();
  Tensors results = tape.gradient(value, variables);
  results.insert(results.begin(), value);
  return results;
}

// `run` returns what it computes, or compile() would drop the work.
template <class Run>
Step step_of(Run run, const Variables& variables, const Loss& loss) {
  const auto results = [=] { return loss_and_gradients(variables, loss); };
  return {run, [=] { return floats_of(results()); },
          [=] { return Step{compile(run), [=] { return floats_of(compile(results)()); }}; }};
}

Step differentiate(const Variables& variables, const Loss& loss) {
  const auto run = [=] {
    GradientTape tape;
    return tape.gradient(loss(), variables);
  };
  return step_of(run, variables, loss);
}

Step train(const Variables& variables, const Loss& loss) {
  const auto run = [adam = optim::Adam(variables, {.learning_rate = 1e-4}), loss]() mutable {
    return adam.minimize(loss);
  };
  return step_of(run, variables, loss);
}

Step kernel(const std::function<Tensor()>& op) {
  return {op, [=] { return floats_of({op()}); }};
}

Variables dense_parameters(Inputs& in, const Indices& widths) {
  Variables p;
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    p.push_back(parameter(in, {widths[i], widths[i + 1]}));
    p.push_back(parameter(in, {widths[i + 1]}));
  }
  return p;
}

Variables joined(std::initializer_list<Variables> lists) {
  Variables all;
  for (const Variables& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Tensor dense_stack(Tensor h, const Variables& p, Activation activation) {
  for (std::size_t i = 0; i < p.size(); i += 2) {
    h = linear(h, p[i], p[i + 1]);
    if (i + 2 < p.size()) h = activation(std::move(h));
  }
  return h;
}

// A layer's product runs three times in a step, or twice if its input needs no gradient.
double dense_flops(const Indices& widths, double batch, bool input_gradient = false) {
  double flops = 0;
  for (std::size_t i = 0; i + 1 < widths.size(); ++i)
    flops += (i > 0 || input_gradient ? 6 : 4) * batch * static_cast<double>(widths[i] * widths[i + 1]);
  return flops;
}

Step chain(Inputs& in, std::int64_t scale) {
  const Variable x = parameter(in, {8});
  const Variable a = parameter(in, {8});
  const Variable b = parameter(in, {8});
  return differentiate({x, a, b}, [=] {
    Tensor h = x;
    for (std::int64_t i = 0; i < 1000 * scale; ++i) h = tanh(h * a + b);
    return sum(h);
  });
}

// A damped pendulum through 1,000 steps of Runge-Kutta, in float64.
Step pendulum(Inputs& /*in*/, std::int64_t scale) {
  const Variable start(tensor<double>({1.2, 0}));
  const Variable gravity(tensor<double>(9.81));
  const Variable damping(tensor<double>(0.1));
  return differentiate({start, gravity, damping}, [=] {
    constexpr double h = 0.01;
    const auto slope = [&](const Tensor& y) { return stack({y[1], -gravity * sin(y[0]) - damping * y[1]}); };
    Tensor y = start;
    for (std::int64_t i = 0; i < 1000 * scale; ++i) {
      const Tensor k1 = slope(y);
      const Tensor k2 = slope(y + h / 2 * k1);
      const Tensor k3 = slope(y + h / 2 * k2);
      y = y + h / 6 * (k1 + 2 * (k2 + k3) + slope(y + h * k3));
    }
    return sum(square(y));
  });
}

Step scatter_loop(Inputs& in, std::int64_t rows, int index_count, int passes, bool add) {
  Tensors indices;
  for (int i = 0; i < index_count; ++i) indices.push_back(from_span(in.distinct(rows, 8), {8}));
  const Variable u = parameter(in, {8, 64});
  return differentiate({u}, [=] {
    Tensor z = zeros({rows, 64});
    for (int pass = 0; pass < passes; ++pass) {
      for (const Tensor& i : indices)
        z = add ? scatter_add(std::move(z), i, u) : scatter_update(std::move(z), i, u);
    }
    return sum(z * z);
  });
}

Workload mlp(const std::string& name, const Indices& widths, std::int64_t batch) {
  const auto set_up = [=](Inputs& in, std::int64_t scale) {
    const Variables p = dense_parameters(in, widths);
    const Tensor x = normal(in, {batch * scale, widths.front()});
    const Tensor y = integers(in, widths.back(), batch * scale);
    return train(p, [=] { return mean(softmax_cross_entropy(dense_stack(x, p, relu), y)); });
  };
  return {name, set_up, 0, dense_flops(widths, static_cast<double>(batch))};
}

Step concat_net(Inputs& in, std::int64_t scale) {
  const Variables left = dense_parameters(in, {128, 512});
  const Variables right = dense_parameters(in, {128, 1024});
  const Variables head = dense_parameters(in, {1536, 128, 10});
  const Tensor a = normal(in, {64 * scale, 128});
  const Tensor b = normal(in, {64 * scale, 128});
  const Tensor y = integers(in, 10, 64 * scale);
  return train(joined({left, right, head}), [=] {
    const Tensor both = concat({relu(dense_stack(a, left, relu)), relu(dense_stack(b, right, relu))}, 1);
    return mean(softmax_cross_entropy(dense_stack(both, head, relu), y));
  });
}

Step lstm(Inputs& in, std::int64_t scale) {
  const Variables p = dense_parameters(in, {32 + 64, 256});
  const Tensor x = normal(in, {100 * scale, 16, 32});
  return train(p, [=] {
    Tensor h = zeros({16, 64});
    Tensor c = h;
    for (std::int64_t t = 0; t < x.dim(0); ++t) {
      const Tensor gates = linear(concat({x[t], h}, 1), p[0], p[1]);
      const auto gate = [&](int i) { return slice(gates, 1, 64 * i, 64 * (i + 1)); };
      c = sigmoid(gate(1)) * c + sigmoid(gate(0)) * tanh(gate(2));
      h = sigmoid(gate(3)) * tanh(c);
    }
    return mean(h * h);
  });
}

Step gnn(Inputs& in, std::int64_t scale) {
  const std::int64_t nodes = 20000 * scale;
  const Variables p = dense_parameters(in, {64, 64, 64});
  const Tensor x = normal(in, {nodes, 64});
  const Tensor from = integers(in, nodes, 10 * nodes);
  const Tensor to = integers(in, nodes, 10 * nodes);
  const Tensor y = integers(in, 64, nodes);
  return train(p, [=] {
    Tensor h = x;
    for (int layer = 0; layer < 4; layer += 2) {
      h = relu(linear(h, p[layer], p[layer + 1]));
      h = scatter_add(h, to, gather(h, from));
    }
    return mean(softmax_cross_entropy(h, y));
  });
}

Step pinn(Inputs& in, std::int64_t scale) {
  const Variables p = dense_parameters(in, {1, 32, 32, 32, 1});
  const Tensor x = normal(in, {256 * scale, 1});
  return train(p, [=] {
    GradientTape second;
    GradientTape first;
    second.watch(x);
    first.watch(x);
    const Tensor u = dense_stack(x, p, tanh);
    const Tensor uxx = second.gradient(first.gradient(u, x), x);
    return mean(square(uxx + u));
  });
}

Step dense_cnn(Inputs& in, std::int64_t scale) {
  Variables p;
  for (const std::int64_t channels : {16, 32, 48}) p.push_back(parameter(in, {3, 3, channels, 16}));
  p.push_back(parameter(in, {64, 10}));
  const Tensor x = normal(in, {32 * scale, 28, 28, 16});
  const Tensor y = integers(in, 10, 32 * scale);
  return train(p, [=] {
    Tensor h = x;
    for (int layer = 0; layer < 3; ++layer)
      h = concat({h, relu(conv2d(h, p[layer], {.padding = Padding::same}))}, -1);
    return mean(softmax_cross_entropy(matmul(mean(h, {1, 2}), p[3]), y));
  });
}

Step transformer(Inputs& in, std::int64_t scale) {
  const Variables project = dense_parameters(in, {128, 384});
  const Variables out = dense_parameters(in, {128, 128});
  const Variables feed = dense_parameters(in, {128, 512, 128});
  const Variables norm = {Variable(ones({128})), parameter(in, {128}), Variable(ones({128})),
                          parameter(in, {128})};
  const Tensor rows = normal(in, {16 * scale * 64, 128});
  return train(joined({project, out, feed, norm}), [=] {
    const Tensor qkv = transpose(
        reshape(linear(layer_norm(rows, norm[0], norm[1]), project[0], project[1]), {-1, 64, 3, 4, 32}),
        {2, 0, 3, 1, 4});
    const Tensor mixed =
        reshape(transpose(attention(qkv[0], qkv[1], qkv[2], {.causal = true}), {0, 2, 1, 3}), {-1, 128});
    Tensor h = rows + linear(mixed, out[0], out[1]);
    h = h + dense_stack(layer_norm(h, norm[2], norm[3]), feed, gelu);
    return mean(h * h);
  });
}

Workload binary_kernel(const std::string& name, const Indices& left, const Indices& right,
                       double floats_moved, Tensor (*op)(const Tensor&, const Tensor&)) {
  const auto set_up = [=](Inputs& in, std::int64_t scale) {
    const Tensor a = normal(in, scaled_rows(left, scale));
    const Tensor b = normal(in, scaled_rows(right, scale));
    return kernel([=] { return op(a, b); });
  };
  return {name, set_up, floats_moved * sizeof(float)};
}

constexpr double matrix_floats = 4096 * 1536;

// The machine's copy bandwidth, with the C library's memcpy on each thread's share.
Step copy_bandwidth(Inputs& in, std::int64_t scale) {
  const auto from = std::make_shared<Floats>(in.normal({4096 * scale, 1536}));
  const auto to = std::make_shared<Floats>(from->size());
  const auto copy = [=] {
    const int parts = num_threads();
#pragma omp parallel for num_threads(parts)
    for (int part = 0; part < parts; ++part) {
      const std::size_t first = from->size() * part / parts;
      std::memcpy(to->data() + first, from->data() + first,
                  (from->size() * (part + 1) / parts - first) * sizeof(float));
    }
  };
  return {copy, [=] { return copy(), std::vector<Floats>{*to}; }};
}

Step pad_kernel(Inputs& in, std::int64_t scale) {
  return kernel([x = normal(in, {32 * scale, 56, 56, 48}),
                 widths = Paddings{{0, 0}, {2, 2}, {2, 2}, {0, 0}}] { return pad(x, widths); });
}

Step scatter_rows(Inputs& in, std::int64_t scale) {
  const Tensor indices = expand_dims(integers(in, 20000 * scale, 200000 * scale), 1);
  const Tensor updates = normal(in, {200000 * scale, 64});
  return kernel([=] { return scatter_nd(indices, updates, {20000 * scale, 64}); });
}

Step scatter_points(Inputs& in, std::int64_t scale) {
  const Tensor indices =
      stack({integers(in, 1000 * scale, 1000000 * scale), integers(in, 1000, 1000000 * scale)}, 1);
  const Tensor updates = normal(in, {1000000 * scale});
  return kernel([=] { return scatter_nd(indices, updates, {1000 * scale, 1000}); });
}

Step update_rows(Inputs& in, std::int64_t scale) {
  const Tensor z = normal(in, {100000 * scale, 64});
  const Tensor indices = from_span(in.distinct(100000 * scale, 20000 * scale), {20000 * scale, 1});
  const Tensor updates = normal(in, {20000 * scale, 64});
  return kernel([=] { return tensor_scatter_update(z, indices, updates); });
}

Step product_rate(Inputs& in, std::int64_t scale) {
  const Tensor a = normal(in, {1024 * scale, 1024});
  const Tensor b = normal(in, {1024, 1024});
  return kernel([=] { return matmul(a, b); });
}

Step slice_loop(Inputs& in, std::int64_t scale) {
  const Variable x = parameter(in, {2000 * scale, 64});
  return differentiate({x}, [=] {
    const Tensor rows = x;
    Tensor total = zeros({64});
    for (std::int64_t t = 0; t < rows.dim(0); ++t) total += rows[t];
    return sum(total * total);
  });
}

Step concat_pieces(Inputs& in, std::int64_t scale) {
  Variables pieces;
  for (std::int64_t i = 0; i < 1000 * scale; ++i) pieces.push_back(parameter(in, {4, 16}));
  return differentiate(pieces, [=] { return sum(square(concat(pieces, 1))); });
}

std::vector<Workload> every_workload() {
  const auto join = [](const Tensor& a, const Tensor& b) { return concat({a, b}, 1); };
  const auto plus = [](const Tensor& a, const Tensor& b) { return a + b; };
  return {
      {"tape.chain", chain},
      {"tape.pendulum", pendulum},
      {"tape.scatter_add_loop",
       [](Inputs& in, std::int64_t scale) { return scatter_loop(in, 10000 * scale, 2000, 1, true); }},
      {"tape.scatter_update_loop",
       [](Inputs& in, std::int64_t scale) { return scatter_loop(in, 10000 * scale, 200, 1, false); }},
      mlp("train.small_mlp", {32, 64, 64, 8}, 32),
      mlp("train.mlp", {784, 256, 128, 100, 10}, 128),
      {"train.concat_net", concat_net, 0,
       dense_flops({128, 1536}, 64) + dense_flops({1536, 128, 10}, 64, true)},
      {"train.lstm", lstm, 0, dense_flops({96, 256}, 1600, true)},
      {"train.gnn", gnn, 0, dense_flops({64, 64, 64}, 20000)},
      {"train.pinn", pinn},
      {"train.dense_cnn", dense_cnn, 0,
       dense_flops({9 * 16, 16}, 32 * 784) + dense_flops({9 * 80, 16}, 32 * 784, true)},
      {"train.transformer", transformer, 0,
       dense_flops({128, 512, 128}, 1024, true) + dense_flops({128, 384 + 128 + 2 * 64}, 1024, true)},
      {"kernel.memcpy", copy_bandwidth, 2 * matrix_floats * sizeof(float)},
      {"kernel.matmul", product_rate, 0, 2.0 * 1024 * 1024 * 1024},
      binary_kernel("kernel.concat", {4096, 512}, {4096, 1024}, 2 * matrix_floats, join),
      binary_kernel("kernel.concat_narrow", {500000, 3}, {500000, 1}, 2 * 2000000, join),
      {"kernel.pad", pad_kernel, 32.0 * 48 * (56 * 56 + 60 * 60) * sizeof(float)},
      binary_kernel("kernel.add", {4096, 1536}, {4096, 1536}, 3 * matrix_floats, plus),
      binary_kernel("kernel.add_bias", {4096, 1536}, {1536}, 2 * matrix_floats, plus),
      {"kernel.scatter_nd_rows", scatter_rows, 220000.0 * 64 * sizeof(float) + 200000 * 8},
      {"kernel.scatter_nd_points", scatter_points, 2e6 * sizeof(float) + 2e6 * 8},
      {"kernel.tensor_scatter_update", update_rows, 200000.0 * 64 * sizeof(float)},
      // These have no LibTorch side. They show how the cost grows.
      {"growth.scatter_add_loop",
       [](Inputs& in, std::int64_t scale) { return scatter_loop(in, 10000 * scale, 2000, 50, true); }},
      {"growth.scatter_update_loop",
       [](Inputs& in, std::int64_t scale) { return scatter_loop(in, 10000 * scale, 2000, 50, false); }},
      {"growth.slice_loop", slice_loop},
      {"growth.concat_pieces", concat_pieces},
  };
}

}  // namespace

std::vector<Workload> workloads() {
  std::vector<Workload> all;
  std::vector<Workload> eager_ones = every_workload();
  std::ranges::copy(science_workloads(), std::back_inserter(eager_ones));
  std::ranges::copy(stencil_workloads(), std::back_inserter(eager_ones));
  for (const Workload& eager : eager_ones) {
    all.push_back(eager);
    if (eager.name.starts_with("kernel.") || eager.name.starts_with("growth.")) continue;
    const auto set_up = [eager](Inputs& in, std::int64_t scale) {
      return eager.set_up(in, scale).compiled();
    };
    all.push_back({"compiled." + eager.name, set_up, 0, eager.flops});
  }
  std::ranges::copy(functional_workloads(), std::back_inserter(all));
  std::ranges::copy(linalg_workloads(), std::back_inserter(all));
  const char* device = std::getenv("TAPE_BENCH_DEVICE");
  if (device == nullptr || std::string(device) != "cuda") return all;
  static const DeviceScope scope(Device::cuda());
  // That one measures the host.
  std::erase_if(all, [](const Workload& workload) { return workload.name == "kernel.memcpy"; });
  for (Workload& workload : all) {
    workload.set_up = [set_up = workload.set_up](Inputs& in, std::int64_t scale) {
      Step step = set_up(in, scale);
      step.run = [run = step.run] {
        run();
        synchronize();
      };
      return step;
    };
  }
  return all;
}

void use_threads(int count) { set_num_threads(count); }
std::string engine_description() { return build_info(); }

}  // namespace bench

// LibTorch's side, written as a careful LibTorch user would. ../workloads.cpp has the same workloads.
#include <torch/torch.h>

#include "../harness.h"

namespace bench {
namespace {

using torch::Tensor;
using Tensors = std::vector<Tensor>;
using Activation = Tensor (*)(const Tensor&);
using torch::nn::functional::cross_entropy;

Tensor normal(Inputs& in, const Indices& shape, float deviation = 1) {
  return torch::from_blob(in.normal(shape, deviation).data(), shape).clone();
}
Tensor tensor_of(Indices values) {
  return torch::from_blob(values.data(), {std::ssize(values)}, torch::kLong).clone();
}
Tensor parameter(Inputs& in, const Indices& shape) { return normal(in, shape, 0.05F).requires_grad_(); }

Floats floats_of(const Tensor& tensor) {
  const Tensor dense = tensor.detach().contiguous();
  return {dense.data_ptr<float>(), dense.data_ptr<float>() + dense.numel()};
}

std::vector<Floats> loss_and_gradients(const Tensors& parameters, const std::function<Tensor()>& loss) {
  const Tensor value = loss();
  std::vector<Floats> results = {floats_of(value)};
  // The other side's filters are HWIO.
  for (const Tensor& g : torch::autograd::grad({value}, parameters))
    results.push_back(floats_of(g.dim() == 4 ? g.permute({2, 3, 1, 0}) : g));
  return results;
}

Step differentiate(const Tensors& parameters, const std::function<Tensor()>& loss) {
  return {[=] { torch::autograd::grad({loss()}, parameters); },
          [=] { return loss_and_gradients(parameters, loss); }};
}

Step train(const Tensors& parameters, const std::function<Tensor()>& loss) {
  const auto adam = std::make_shared<torch::optim::Adam>(parameters, torch::optim::AdamOptions(1e-4));
  return {[=] {
            adam->zero_grad();
            loss().backward();
            adam->step();
          },
          [=] { return loss_and_gradients(parameters, loss); }};
}

Step kernel(const std::function<Tensor()>& op) {
  return {op, [=] { return std::vector<Floats>{floats_of(op())}; }};
}

Tensors dense_parameters(Inputs& in, const Indices& widths) {
  Tensors p;
  for (std::size_t i = 0; i + 1 < widths.size(); ++i) {
    p.push_back(parameter(in, {widths[i], widths[i + 1]}));
    p.push_back(parameter(in, {widths[i + 1]}));
  }
  return p;
}

Tensors joined(std::initializer_list<Tensors> lists) {
  Tensors all;
  for (const Tensors& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Tensor dense_stack(Tensor h, const Tensors& p, Activation activation) {
  for (std::size_t i = 0; i < p.size(); i += 2) {
    h = torch::addmm(p[i + 1], h, p[i]);
    if (i + 2 < p.size()) h = activation(h);
  }
  return h;
}

Step chain(Inputs& in, std::int64_t scale) {
  const Tensor x = parameter(in, {8});
  const Tensor a = parameter(in, {8});
  const Tensor b = parameter(in, {8});
  return differentiate({x, a, b}, [=] {
    Tensor h = x;
    for (std::int64_t i = 0; i < 1000 * scale; ++i) h = torch::tanh(h * a + b);
    return h.sum();
  });
}

Step scatter_loop(Inputs& in, std::int64_t rows, int steps, bool add) {
  Tensors indices;
  for (int i = 0; i < steps; ++i) indices.push_back(tensor_of(in.distinct(rows, 8)));
  const Tensor u = parameter(in, {8, 64});
  return differentiate({u}, [=] {
    const Tensor z = torch::zeros({rows, 64});
    for (const Tensor& i : indices) add ? z.index_add_(0, i, u) : z.index_copy_(0, i, u);
    return (z * z).sum();
  });
}

Workload mlp(const std::string& name, const Indices& widths, std::int64_t batch) {
  return {name, [=](Inputs& in, std::int64_t scale) {
            const Tensors p = dense_parameters(in, widths);
            const Tensor x = normal(in, {batch * scale, widths.front()});
            const Tensor y = tensor_of(in.integers(widths.back(), batch * scale));
            return train(p, [=] { return cross_entropy(dense_stack(x, p, torch::relu), y); });
          }};
}

Step concat_net(Inputs& in, std::int64_t scale) {
  const Tensors left = dense_parameters(in, {128, 512});
  const Tensors right = dense_parameters(in, {128, 1024});
  const Tensors head = dense_parameters(in, {1536, 128, 10});
  const Tensor a = normal(in, {64 * scale, 128});
  const Tensor b = normal(in, {64 * scale, 128});
  const Tensor y = tensor_of(in.integers(10, 64 * scale));
  return train(joined({left, right, head}), [=] {
    const Tensor both = torch::cat(
        {torch::relu(dense_stack(a, left, torch::relu)), torch::relu(dense_stack(b, right, torch::relu))}, 1);
    return cross_entropy(dense_stack(both, head, torch::relu), y);
  });
}

Step lstm(Inputs& in, std::int64_t scale) {
  const Tensors p = dense_parameters(in, {32 + 64, 256});
  const Tensor x = normal(in, {100 * scale, 16, 32});
  return train(p, [=] {
    Tensor h = torch::zeros({16, 64});
    Tensor c = h;
    for (const Tensor& step : x.unbind(0)) {
      const Tensors gate = torch::addmm(p[1], torch::cat({step, h}, 1), p[0]).chunk(4, 1);
      c = torch::sigmoid(gate[1]) * c + torch::sigmoid(gate[0]) * torch::tanh(gate[2]);
      h = torch::sigmoid(gate[3]) * torch::tanh(c);
    }
    return (h * h).mean();
  });
}

Step gnn(Inputs& in, std::int64_t scale) {
  const std::int64_t nodes = 20000 * scale;
  const Tensors p = dense_parameters(in, {64, 64, 64});
  const Tensor x = normal(in, {nodes, 64});
  const Tensor from = tensor_of(in.integers(nodes, 10 * nodes));
  const Tensor to = tensor_of(in.integers(nodes, 10 * nodes));
  const Tensor y = tensor_of(in.integers(64, nodes));
  return train(p, [=] {
    Tensor h = x;
    for (int layer = 0; layer < 4; layer += 2) {
      h = torch::relu(torch::addmm(p[layer + 1], h, p[layer]));
      h = h.index_add(0, to, h.index_select(0, from));
    }
    return cross_entropy(h, y);
  });
}

Step pinn(Inputs& in, std::int64_t scale) {
  const Tensors p = dense_parameters(in, {1, 32, 32, 32, 1});
  const Tensor x = normal(in, {256 * scale, 1}).requires_grad_();
  return train(p, [=] {
    const Tensor u = dense_stack(x, p, torch::tanh);
    const Tensor ux = torch::autograd::grad({u.sum()}, {x}, {}, true, true)[0];
    const Tensor uxx = torch::autograd::grad({ux.sum()}, {x}, {}, true, true)[0];
    return (uxx + u).square().mean();
  });
}

Step dense_cnn(Inputs& in, std::int64_t scale) {
  Tensors p;
  for (const std::int64_t channels : {16, 32, 48}) {
    p.push_back(normal(in, {3, 3, channels, 16}, 0.05F)
                    .permute({3, 2, 0, 1})
                    .contiguous(torch::MemoryFormat::ChannelsLast)
                    .requires_grad_());
  }
  p.push_back(parameter(in, {64, 10}));
  const Tensor x = normal(in, {32 * scale, 28, 28, 16}).permute({0, 3, 1, 2});
  const Tensor y = tensor_of(in.integers(10, 32 * scale));
  return train(p, [=] {
    Tensor h = x;
    for (int layer = 0; layer < 3; ++layer)
      h = torch::cat({h, torch::relu(torch::conv2d(h, p[layer], {}, 1, at::IntArrayRef{1, 1}))}, 1);
    return cross_entropy(h.mean({2, 3}).matmul(p[3]), y);
  });
}

Step transformer(Inputs& in, std::int64_t scale) {
  const Tensors project = dense_parameters(in, {128, 384});
  const Tensors out = dense_parameters(in, {128, 128});
  const Tensors feed = dense_parameters(in, {128, 512, 128});
  const Tensors norm = {torch::ones({128}).requires_grad_(), parameter(in, {128}),
                        torch::ones({128}).requires_grad_(), parameter(in, {128})};
  const Tensor rows = normal(in, {16 * scale * 64, 128});
  return train(joined({project, out, feed, norm}), [=] {
    const Tensors qkv = torch::addmm(project[1], torch::layer_norm(rows, {128}, norm[0], norm[1]), project[0])
                            .reshape({-1, 64, 3, 4, 32})
                            .permute({2, 0, 3, 1, 4})
                            .unbind(0);
    const Tensor mixed = torch::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {}, 0.0, true)
                             .permute({0, 2, 1, 3})
                             .reshape({-1, 128});
    Tensor h = rows + torch::addmm(out[1], mixed, out[0]);
    h = h + dense_stack(torch::layer_norm(h, {128}, norm[2], norm[3]), feed,
                        [](const Tensor& t) { return torch::gelu(t); });
    return (h * h).mean();
  });
}

Workload binary_kernel(const std::string& name, const Indices& left, const Indices& right,
                       Tensor (*op)(const Tensor&, const Tensor&)) {
  return {name, [=](Inputs& in, std::int64_t scale) {
            const Tensor a = normal(in, scaled_rows(left, scale));
            const Tensor b = normal(in, scaled_rows(right, scale));
            return kernel([=] { return op(a, b); });
          }};
}

Step copy_bandwidth(Inputs& in, std::int64_t scale) {
  const Tensor from = normal(in, {4096 * scale, 1536});
  return kernel([=, to = torch::zeros_like(from)] { return to.copy_(from); });
}

Step pad_kernel(Inputs& in, std::int64_t scale) {
  return kernel(
      [x = normal(in, {32 * scale, 56, 56, 48})] { return torch::constant_pad_nd(x, {0, 0, 2, 2, 2, 2}); });
}

Step scatter_rows(Inputs& in, std::int64_t scale) {
  const Tensor indices = tensor_of(in.integers(20000 * scale, 200000 * scale));
  const Tensor updates = normal(in, {200000 * scale, 64});
  return kernel([=] { return torch::zeros({20000 * scale, 64}).index_add_(0, indices, updates); });
}

Step scatter_points(Inputs& in, std::int64_t scale) {
  const Tensor i = tensor_of(in.integers(1000 * scale, 1000000 * scale));
  const Tensor j = tensor_of(in.integers(1000, 1000000 * scale));
  const Tensor updates = normal(in, {1000000 * scale});
  return kernel([=] { return torch::zeros({1000 * scale, 1000}).index_put_({i, j}, updates, true); });
}

Step update_rows(Inputs& in, std::int64_t scale) {
  const Tensor z = normal(in, {100000 * scale, 64});
  const Tensor indices = tensor_of(in.distinct(100000 * scale, 20000 * scale));
  const Tensor updates = normal(in, {20000 * scale, 64});
  return kernel([=] { return z.index_copy(0, indices, updates); });
}

Step product_rate(Inputs& in, std::int64_t scale) {
  const Tensor a = normal(in, {1024 * scale, 1024});
  const Tensor b = normal(in, {1024, 1024});
  return kernel([=] { return torch::mm(a, b); });
}

}  // namespace

std::vector<Workload> workloads() {
  const auto join = [](const Tensor& a, const Tensor& b) { return torch::cat({a, b}, 1); };
  const auto plus = [](const Tensor& a, const Tensor& b) { return a + b; };
  return {
      {"tape.chain", chain},
      {"tape.scatter_add_loop",
       [](Inputs& in, std::int64_t scale) { return scatter_loop(in, 10000 * scale, 2000, true); }},
      {"tape.scatter_update_loop",
       [](Inputs& in, std::int64_t scale) { return scatter_loop(in, 10000 * scale, 200, false); }},
      mlp("train.small_mlp", {32, 64, 64, 8}, 32),
      mlp("train.mlp", {784, 256, 128, 100, 10}, 128),
      {"train.concat_net", concat_net},
      {"train.lstm", lstm},
      {"train.gnn", gnn},
      {"train.pinn", pinn},
      {"train.dense_cnn", dense_cnn},
      {"train.transformer", transformer},
      {"kernel.memcpy", copy_bandwidth},
      {"kernel.matmul", product_rate},
      binary_kernel("kernel.concat", {4096, 512}, {4096, 1024}, join),
      binary_kernel("kernel.concat_narrow", {500000, 3}, {500000, 1}, join),
      {"kernel.pad", pad_kernel},
      binary_kernel("kernel.add", {4096, 1536}, {4096, 1536}, plus),
      binary_kernel("kernel.add_bias", {4096, 1536}, {1536}, plus),
      {"kernel.scatter_nd_rows", scatter_rows},
      {"kernel.scatter_nd_points", scatter_points},
      {"kernel.tensor_scatter_update", update_rows},
  };
}

void use_threads(int count) { torch::set_num_threads(count); }
std::string engine_description() { return "LibTorch " TORCH_VERSION; }

}  // namespace bench

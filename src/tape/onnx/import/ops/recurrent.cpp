// RNN, GRU and LSTM, which differ only in their cell.
#include <algorithm>
#include <cctype>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/ops/activations.h"

namespace tape::detail::importer {
namespace {

using GateFunction = std::function<Tensor(Tensor)>;

// The alphas or the betas. Each goes to the next activation that has one.
class GateSettings {
 public:
  GateSettings(NodeReader& node, const char* name) : name_(name) {
    if (const auto* values = node.find<std::vector<float>>(name)) left_ = *values;
  }

  double take(std::optional<float> fallback) {
    if (left_.empty() && !fallback) fail("the attribute '{}' has too few values", name_);
    const float value = left_.empty() ? *fallback : left_.front();
    if (!left_.empty()) left_ = left_.subspan(1);
    return value;
  }

 private:
  const char* name_;
  std::span<const float> left_;
};

GateFunction gate_function(const std::string& name, GateSettings& alphas, GateSettings& betas) {
  // Exporters differ in case, which ONNX Runtime ignores.
  const auto is = [&](std::string_view lower) {
    return std::ranges::equal(name, lower, {}, [](unsigned char letter) { return std::tolower(letter); });
  };
  if (is("sigmoid")) return [](Tensor x) { return sigmoid(std::move(x)); };
  if (is("tanh")) return [](Tensor x) { return tanh(std::move(x)); };
  if (is("relu")) return [](Tensor x) { return relu(std::move(x)); };
  if (is("softsign")) return [](Tensor x) { return softsign(std::move(x)); };
  if (is("softplus")) return [](Tensor x) { return softplus(std::move(x)); };
  if (is("leakyrelu")) return [a = alphas.take(0.01F)](Tensor x) { return leaky_relu(std::move(x), a); };
  if (is("thresholdedrelu")) return [a = alphas.take(1)](const Tensor& x) { return where(x >= a, x, 0); };
  if (is("elu")) return [a = alphas.take(1)](const Tensor& x) { return exponential_unit(x, a); };
  if (is("affine")) return [a = alphas.take(1), b = betas.take(0)](Tensor x) { return std::move(x) * a + b; };
  if (is("scaledtanh"))
    return [a = alphas.take({}), b = betas.take({})](Tensor x) { return tanh(std::move(x) * b) * a; };
  if (is("hardsigmoid"))
    return
        [a = alphas.take(0.2F), b = betas.take(0.5F)](Tensor x) { return hard_sigmoid(std::move(x), a, b); };
  fail("the attribute 'activations' holds {}, which is not handled", io::excerpt(name));
}

// What a cell has for one direction.
struct CellParameters {
  Tensor weights, bias;  // of the hidden state: [hidden, gates * hidden] and [gates * hidden]
  Tensors peepholes;
  std::span<const GateFunction> functions;
  std::optional<double> limit;

  Tensor activate(std::size_t function, Tensor x) const {
    return functions[function](limit ? clip(std::move(x), -*limit, *limit) : std::move(x));
  }
};

// From the input's part of the gates and the state to the next state, whose first tensor is the output.
using Cell = Tensors (*)(const CellParameters&, const Tensor& input_part, const Tensors& state);

Tensors plain_cell(const CellParameters& p, const Tensor& input_part, const Tensors& state) {
  return {p.activate(0, input_part + linear(state[0], p.weights, p.bias))};
}

template <bool resets_after_product>
Tensors gru_cell(const CellParameters& p, const Tensor& input_part, const Tensors& state) {
  const Tensor& hidden = state[0];
  const Tensors inputs = split(input_part, 3, -1);
  const Tensors weights = split(p.weights, 3, -1);
  const Tensors biases = split(p.bias, 3, -1);
  const auto product = [&](const Tensor& x, int gate) { return linear(x, weights[gate], biases[gate]); };
  const Tensor update = p.activate(0, inputs[0] + product(hidden, 0));
  const Tensor reset = p.activate(0, inputs[1] + product(hidden, 1));
  const Tensor candidate = p.activate(
      1, inputs[2] + (resets_after_product ? reset * product(hidden, 2) : product(reset * hidden, 2)));
  return {(1 - update) * candidate + update * hidden};
}

// The gates are in the order input, output, forget, candidate.
template <bool couples_gates>
Tensors lstm_cell(const CellParameters& p, const Tensor& input_part, const Tensors& state) {
  const Tensors gates = split(input_part + linear(state[0], p.weights, p.bias), 4, -1);
  const auto gate = [&](int i, const Tensor& memory) {
    return p.activate(0, p.peepholes.empty() ? gates[i] : gates[i] + p.peepholes[i] * memory);
  };
  const Tensor admitted = gate(0, state[1]);
  const Tensor memory =
      (couples_gates ? 1 - admitted : gate(2, state[1])) * state[1] + admitted * p.activate(1, gates[3]);
  return {gate(1, memory) * p.functions[2](memory), memory};
}

class RecurrentOp {
 public:
  RecurrentOp(NodeReader& node, Cell cell, int gates, int states,
              const std::vector<std::string>& default_functions)
      : cell_(cell),
        gates_(gates),
        states_(states),
        direction_(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        batch_first_(node.flag("layout")) {
    if (const auto* size = node.find<std::int64_t>("hidden_size")) stated_hidden_ = *size;
    if (const auto* limit = node.find<float>("clip")) limit_ = *limit;
    const auto* names = node.find<std::vector<std::string>>("activations");
    const std::size_t count = directions_ * default_functions.size();
    // RNN's default lists two, whatever the direction.
    if (names != nullptr && names->size() != count && (gates > 1 || names->size() != 2))
      fail("the attribute 'activations' needs {} names", count);
    GateSettings alphas(node, "activation_alpha");
    GateSettings betas(node, "activation_beta");
    for (std::size_t i = 0; i < count; ++i)
      functions_.push_back(gate_function(
          names != nullptr ? (*names)[i] : default_functions[i % default_functions.size()], alphas, betas));
  }

  // The outputs are every step's, and then the last state.
  Tensors operator()(const Arguments& in) const {
    if (in[0].rank() != 3) fail("the input must have 3 axes, but has shape {}", in[0].shape());
    const Tensor x = batch_second(in[0]);
    const std::int64_t hidden = stated_hidden_.value_or(in[2].dim(-1));
    const std::int64_t width = checked_multiply(gates_, hidden);
    require_same_shape(in[1].shape(), {directions_, width, x.dim(2)});
    require_same_shape(in[2].shape(), {directions_, width, hidden});
    if (in.has(bias)) require_same_shape(in[bias].shape(), {directions_, 2 * width});
    if (in.has(lengths)) require_same_shape(in[lengths].shape(), {x.dim(1)});
    if (in.has(peepholes)) require_same_shape(in[peepholes].shape(), {directions_, 3 * hidden});

    std::vector<Tensors> by_output(1 + states_);
    for (int direction = 0; direction < directions_; ++direction) {
      const Tensors outputs = run_direction(in, x, direction, hidden);
      for (std::size_t i = 0; i < outputs.size(); ++i) by_output[i].push_back(outputs[i]);
    }
    Tensors outputs = {stack(by_output[0], 1)};
    if (batch_first_) outputs[0] = transpose(outputs[0], {2, 0, 1, 3});
    for (int i = 1; i <= states_; ++i) outputs.push_back(batch_second(stack(by_output[i])));
    return outputs;
  }

 private:
  static constexpr std::size_t bias = 3, lengths = 4, first_state = 5, peepholes = 7;

  Tensor batch_second(const Tensor& x) const { return batch_first_ ? transpose(x, {1, 0, 2}) : x; }

  Tensors run_direction(const Arguments& in, const Tensor& x, int direction, std::int64_t hidden) const {
    const Tensors biases =
        split(in.has(bias) ? in[bias][direction] : zeros({2 * in[1].dim(1)}, x.dtype()), 2, 0);
    const std::size_t count = functions_.size() / directions_;
    const CellParameters parameters{transpose(in[2][direction]), biases[1],
                                    in.has(peepholes) ? split(in[peepholes][direction], 3, 0) : Tensors(),
                                    std::span(functions_).subspan(direction * count, count), limit_};
    const Shape state_shape = {x.dim(1), hidden};
    Tensors state;
    for (std::size_t i = first_state; i < first_state + states_; ++i)
      state.push_back(in.has(i) ? broadcast_to(batch_second(in[i])[direction], state_shape)
                                : zeros(state_shape, x.dtype()));

    const Tensor input_parts = linear(x, transpose(in[1][direction]), biases[0]);
    const std::int64_t steps = x.dim(0);
    Tensors outputs(steps);
    for (std::int64_t i = 0; i < steps; ++i) {
      const std::int64_t time = direction == 1 || direction_ == "reverse" ? steps - 1 - i : i;
      Tensors next = cell_(parameters, input_parts[time], state);
      outputs[time] = next[0];
      if (in.has(lengths)) {
        const Tensor running = expand_dims(in[lengths] > time, 1);
        outputs[time] = where(running, next[0], 0);
        for (int part = 0; part < states_; ++part) next[part] = where(running, next[part], state[part]);
      }
      state = std::move(next);
    }
    state.insert(state.begin(), steps > 0 ? stack(outputs) : zeros({0, x.dim(1), hidden}, x.dtype()));
    return state;
  }

  Cell cell_;
  int gates_, states_;
  std::string_view direction_;
  int directions_;
  bool batch_first_;
  std::optional<std::int64_t> stated_hidden_;
  std::optional<double> limit_;
  std::vector<GateFunction> functions_;
};

Kernel build_rnn(NodeReader& node) { return RecurrentOp(node, plain_cell, 1, 1, {"Tanh"}); }

Kernel build_gru(NodeReader& node) {
  return RecurrentOp(node, node.flag("linear_before_reset") ? gru_cell<true> : gru_cell<false>, 3, 1,
                     {"Sigmoid", "Tanh"});
}

Kernel build_lstm(NodeReader& node) {
  return RecurrentOp(node, node.flag("input_forget") ? lstm_cell<true> : lstm_cell<false>, 4, 2,
                     {"Sigmoid", "Tanh", "Tanh"});
}

}  // namespace

std::span<const OpSpec> recurrent_ops() {
  static constexpr OpSpec table[] = {
      {"GRU", "xxx|xsx", OpKind::composite, build_gru, 2},
      {"LSTM", "xxx|xsxxx", OpKind::composite, build_lstm, 3},
      {"RNN", "xxx|xsx", OpKind::composite, build_rnn, 2},
  };
  return table;
}

}  // namespace tape::detail::importer

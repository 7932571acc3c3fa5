#include "tape/onnx/import/modes.h"

#include <array>
#include <unordered_map>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/run.h"

namespace tape::detail::importer {
namespace {

constexpr std::size_t mean_input = 3, variance_input = 4, dropout_mode_input = 2;

bool is_op(const Step& step, std::string_view type) {
  return step.spec != nullptr && step.spec->type == type;
}

template <class T>
T attribute_or(const GraphNode& node, std::string_view name, T fallback) {
  const T* value = find_attribute<T>(node, name);
  return value != nullptr ? *value : fallback;
}

// The step's own op in another mode. In training its other outputs are the statistics of the batch alone.
Kernel batch_norm_kernel(const Step& step, bool training) {
  GraphNode node{step.node->op, step.node->name, step.node->inputs, {}, {}};
  node.outputs.resize(training ? 3 : 1, "y");
  node.attributes = {{"epsilon", attribute_or(*step.node, "epsilon", 1e-5F)},
                     {"momentum", 0.0F},
                     {"training_mode", std::int64_t{training ? 1 : 0}}};
  NodeReader reader(node, 15, step.spec->kind, Tensors(node.inputs.size()),
                    std::vector<NarrowType>(node.inputs.size()));
  return step.spec->build(reader);
}

struct ModalBatchNorm {
  Kernel as_in_file, by_running_statistics, by_batch;
  bool file_trains;
  double momentum;
  std::optional<std::array<std::size_t, 2>> updated;  // the positions of its mean and variance

  Results operator()(Arguments& in, Run& run) const {
    const bool trains = run.mode() ? run.mode() == nn::Mode::training : file_trains;
    if (trains && !updated) return as_in_file(in);
    // As in nn::BatchNorm, a frozen layer learns nothing, and an empty batch has no statistics.
    if (trains && !is_frozen(run.variable((*updated)[0])) && in[0].size() > 0) return learn(in, run);
    const Tensor mean = in[mean_input], variance = in[variance_input];
    return Tensors{by_running_statistics(in).tensors[0], mean, variance};
  }

  Results learn(Arguments& in, Run& run) const {
    const std::array<Tensor, 2> stored = {in[mean_input], in[variance_input]};
    const std::int64_t elements = in[0].size();
    for (const std::size_t i : {mean_input, variance_input}) in.tensors[i] = widened(in[i]);
    Tensors outputs = by_batch(in).tensors;
    const auto moved = [&](std::size_t i, double factor) {
      return narrowed(widened(stored[i]) * momentum + outputs[1 + i] * (factor * (1 - momentum)),
                      stored[i].dtype());
    };
    {
      // The variable takes the unbiased variance, as in PyTorch. The node's output keeps to ONNX's biased
      // one.
      const NoRecording unrecorded;
      const double count = static_cast<double>(elements) / static_cast<double>(stored[0].size());
      run.assign((*updated)[0], moved(0, 1));
      run.assign((*updated)[1], moved(1, count > 1 ? count / (count - 1) : 1));
    }
    if (file_trains) outputs = {outputs[0], moved(0, 1), moved(1, 1)};
    return outputs;
  }
};

// Finds the variables that hold a node's statistics. They may hold nothing else.
class StatisticVariables {
 public:
  explicit StatisticVariables(const Plan& plan) {
    for (std::size_t i = 0; i < plan.variables.size(); ++i) positions_[plan.variables[i].value] = i;
    for_each_step(plan.main, [&](const Step& step) {
      for (std::size_t i = 0; i < step.inputs.size(); ++i) {
        if (step.role(i) == InputRole::pattern) continue;
        const std::size_t place = is_op(step, "BatchNormalization") ? i : 0;
        const auto entry = inputs_.emplace(step.inputs[i].value, place).first;
        if (entry->second != place) entry->second = 0;
      }
    });
  }

  std::size_t find(const Step& step, std::size_t input) const {
    const ValueId value = step.inputs[input].value;
    if (positions_.contains(value) && inputs_.at(value) == input) return positions_.at(value);
    io::refuse(
        "{}: its statistic {} cannot be updated, since it is not an initialiser of its own. Exporters store "
        "equal tensors once; in PyTorch, pass optimize=False, or keep_initializers_as_inputs=True with "
        "dynamo=False",
        describe(*step.node), io::excerpt(step.node->inputs[input]));
  }

 private:
  std::unordered_map<ValueId, std::size_t> positions_;
  std::unordered_map<ValueId, std::size_t> inputs_;  // the one input of BatchNormalization that it is, or 0
};

}  // namespace

void bind_modes(Plan& plan, bool updates_batch_statistics) {
  std::optional<StatisticVariables> statistics;
  if (updates_batch_statistics) statistics.emplace(plan);
  for_each_step(plan.main, [&](Step& step) {
    if (is_op(step, "Dropout") && step.inputs.size() > dropout_mode_input) {
      step.modal_kernel = [kernel = step.kernel](Arguments& in, Run& run) {
        if (run.mode() == nn::Mode::inference) in.tensors[dropout_mode_input] = zeros({}, DType::boolean);
        return kernel(in);
      };
    }
    if (!is_op(step, "BatchNormalization")) return;
    const bool file_trains = attribute_or<std::int64_t>(*step.node, "training_mode", 0) != 0;
    if (!file_trains && !statistics) return;
    ModalBatchNorm norm{step.kernel,
                        batch_norm_kernel(step, false),
                        batch_norm_kernel(step, true),
                        file_trains,
                        attribute_or(*step.node, "momentum", 0.9F),
                        {}};
    if (statistics)
      norm.updated = {statistics->find(step, mean_input), statistics->find(step, variance_input)};
    step.modal_kernel = std::move(norm);
  });
}

}  // namespace tape::detail::importer

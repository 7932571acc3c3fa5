#include "tape/onnx/import/plan.h"

#include <algorithm>
#include <queue>
#include <ranges>
#include <unordered_map>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/narrow_types.h"

namespace tape::detail::importer {
namespace {

class ValueNames {
 public:
  ValueId define(const std::string& name) {
    if (name.empty()) io::refuse("an input or initialiser has no name");
    const auto [entry, is_new] = ids_.emplace(name, ids_.size());
    if (!is_new) io::refuse("the value {} is defined twice", io::excerpt(name));
    return entry->second;
  }
  ValueId find(const std::string& name) const {
    const auto entry = ids_.find(name);
    return entry != ids_.end() ? entry->second : no_value;
  }
  std::size_t count() const { return ids_.size(); }

 private:
  std::unordered_map<std::string, ValueId> ids_;
};

std::vector<Step> connect_nodes(const Graph& graph, ValueNames& names) {
  std::vector<Step> steps;
  for (const auto& node : graph.nodes) {
    Step& step = steps.emplace_back(Step{node});
    for (const std::string& name : node->outputs)
      step.outputs.push_back(name.empty() ? no_value : names.define(name));
  }
  for (Step& step : steps) {
    for (const std::string& name : step.node->inputs) {
      step.inputs.push_back({names.find(name)});
      if (!name.empty() && step.inputs.back().value == no_value)
        io::refuse("{} reads {}, which nothing defines", describe(*step.node), io::excerpt(name));
    }
  }
  return steps;
}

// The file's order, but that no step comes before one that it reads from.
std::vector<Step> in_running_order(std::vector<Step> steps, std::size_t value_count) {
  std::vector<std::size_t> producer(value_count, no_value);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const ValueId output : steps[i].outputs) {
      if (output != no_value) producer[output] = i;
    }
  }
  std::vector<std::vector<std::size_t>> sources(steps.size()), readers(steps.size());
  std::vector<std::size_t> waiting(steps.size());
  std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> ready;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (const Step::Input& input : steps[i].inputs) {
      if (input.value == no_value || producer[input.value] == no_value) continue;
      sources[i].push_back(producer[input.value]);
      readers[producer[input.value]].push_back(i);
    }
    waiting[i] = sources[i].size();
    if (waiting[i] == 0) ready.push(i);
  }
  std::vector<Step> ordered;
  while (!ready.empty()) {
    const std::size_t next = ready.top();
    ready.pop();
    ordered.push_back(std::move(steps[next]));
    for (const std::size_t reader : readers[next]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (ordered.size() == steps.size()) return ordered;

  // A step that still waits may only follow the cycle, so walk back until one is met again.
  const auto waits = [&](std::size_t i) { return waiting[i] > 0; };
  std::size_t stuck = 0;
  while (!waits(stuck)) ++stuck;
  for (std::vector<bool> met(steps.size()); !met[stuck]; stuck = *std::ranges::find_if(sources[stuck], waits))
    met[stuck] = true;
  io::refuse("its graph has a cycle through {}", describe(*steps[stuck].node));
}

Kernel rounding_once(Kernel kernel) {
  return [kernel = std::move(kernel)](Arguments& in) {
    const DType dtype = in[0].dtype();
    if (!is_half(dtype)) return kernel(in);
    for (Tensor& x : in.tensors) {
      if (x.defined()) x = widened(x);
    }
    Results results = kernel(in);
    for (Tensor& y : results.tensors) y = narrowed(std::move(y), dtype);
    return results;
  };
}

void add_generator(Plan& plan, Step& step, const ValueNames& names, std::optional<std::uint64_t> seed) {
  auto& generators = plan.contents.generators;
  step.generator = generators.size();
  std::string key = fmt::format("generator_{}", generators.size());
  while (names.find(key) != no_value) key += '_';
  generators.push_back({key, std::make_shared<Rng>(seed.value_or(generators.size()))});
}

void bind_built_in(Plan& plan, Step& step, std::int64_t opset, const ValueNames& names,
                   std::vector<NarrowType>& narrow) {
  if (opset == 0) fail("the model does not import ONNX's own opset");
  step.spec = find_built_in(step.node->op);
  step.spec->check_counts(*step.node);
  Tensors constants;
  std::vector<NarrowType> input_types;
  for (const Step::Input& input : step.inputs) {
    constants.push_back(input.value != no_value ? plan.constants[input.value] : Tensor());
    input_types.push_back(input.value != no_value ? narrow[input.value] : nullptr);
  }
  NodeReader reader(*step.node, opset, step.spec->kind, std::move(constants), std::move(input_types));
  step.kernel = step.spec->build(reader);
  reader.refuse_unread_attributes();
  step.kind = reader.kind();
  if (step.kind == OpKind::composite) step.kernel = rounding_once(std::move(step.kernel));
  follow_narrow_types(step, reader, narrow);
  if (reader.wants_generator()) add_generator(plan, step, names, reader.seed());
  if (step.inputs.empty() && !step.generator && step.outputs[0] != no_value) {
    Arguments none;
    plan.constants[step.outputs[0]] = step.kernel(none).tensors[0];
  }
}

// A value may be trained if a gradient can reach it from an output, and it is nowhere used as other than
// data.
std::vector<bool> trainable_values(const Plan& plan) {
  std::vector<bool> reached(plan.constants.size()), is_fixed(plan.constants.size());
  for (const ValueId output : plan.outputs) reached[output] = true;
  for (const Step& step : std::views::reverse(plan.steps)) {
    const auto any_output = [&](const std::vector<bool>& marks) {
      return std::ranges::any_of(step.outputs,
                                 [&](ValueId value) { return value != no_value && marks[value]; });
    };
    const bool keeps_values =
        step.spec != nullptr && (step.kind == OpKind::selection || step.spec->kind == OpKind::conversion);
    const bool passes_gradient = step.kind != OpKind::discrete && any_output(reached);
    const bool gives_fixed = keeps_values && any_output(is_fixed);
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const ValueId value = step.inputs[i].value;
      if (value == no_value || step.role(i) == InputRole::pattern) continue;
      if (step.role(i) != InputRole::data || gives_fixed) is_fixed[value] = true;
      if (step.role(i) != InputRole::setting && passes_gradient) reached[value] = true;
    }
  }
  for (ValueId value = 0; value < reached.size(); ++value)
    reached[value] = reached[value] && !is_fixed[value];
  return reached;
}

// So that a run holds no value longer than it must, and ops can reuse buffers.
void mark_last_uses(Plan& plan) {
  std::vector<bool> needed_later(plan.constants.size());
  for (const ValueId output : plan.outputs) needed_later[output] = true;
  for (Step& step : std::views::reverse(plan.steps)) {
    for (ValueId& output : step.outputs) {
      if (output != no_value && !needed_later[output]) output = no_value;
    }
    for (Step::Input& input : std::views::reverse(step.inputs)) {
      if (input.value == no_value) continue;
      input.is_last_use = !needed_later[input.value];
      needed_later[input.value] = true;
    }
  }
}

}  // namespace

Plan make_plan(Graph graph, const tape::onnx::LoadOptions& options) {
  Plan plan;
  ValueNames names;
  std::vector<NarrowType> narrow;
  for (const GraphInput& input : graph.inputs) {
    names.define(input.name);
    narrow.push_back(input.narrow);
    plan.input_names.push_back(input.name);
  }
  plan.constants.resize(names.count());
  for (const Initializer& initializer : graph.initializers) {
    names.define(initializer.name);
    narrow.push_back(initializer.narrow);
    plan.constants.push_back(is_float(initializer.value.dtype()) ? Tensor() : initializer.value);
  }
  std::vector<Step> steps = connect_nodes(graph, names);
  plan.steps = in_running_order(std::move(steps), names.count());
  plan.constants.resize(names.count());
  narrow.resize(names.count());

  if (graph.outputs.empty()) io::refuse("its graph has no outputs");
  for (const std::string& name : graph.outputs) {
    plan.outputs.push_back(names.find(name));
    if (plan.outputs.back() == no_value) io::refuse("nothing defines its output {}", io::excerpt(name));
  }

  for (Step& step : plan.steps) {
    try {
      if (step.outputs.empty()) fail("it has no outputs");
      if (const auto custom = options.custom_ops.find(step.node->op.type);
          custom != options.custom_ops.end()) {
        step.kernel = [convert = custom->second, node = Loader::node(step.node)](Arguments& in) {
          return convert(node, in.tensors);
        };
      } else {
        bind_built_in(plan, step, graph.opset, names, narrow);
      }
    } catch (const InvalidArgument& error) {
      io::refuse("{}: {}", describe(*step.node), error.what());
    }
  }
  std::erase_if(plan.steps, [](const Step& step) {
    return step.spec != nullptr && step.inputs.empty() && !step.generator;
  });

  const std::vector<bool> trainable = trainable_values(plan);
  for (Initializer& initializer : graph.initializers) {
    if (!is_float(initializer.value.dtype())) continue;
    const ValueId value = names.find(initializer.name);
    plan.variable_values.push_back(value);
    // What holds infinities is a mask, and weight decay would turn it to NaN.
    const VariableOptions flags{initializer.name, trainable[value] && all_finite(initializer.value)};
    plan.contents.variables.push_back({initializer.name, Variable(std::move(initializer.value), flags)});
  }
  mark_last_uses(plan);
  plan.inputs = std::move(graph.inputs);
  plan.output_names = std::move(graph.outputs);
  return plan;
}

}  // namespace tape::detail::importer

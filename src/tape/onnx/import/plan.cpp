#include "tape/onnx/import/plan.h"

#include <ranges>
#include <unordered_set>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/connect.h"
#include "tape/onnx/import/graph_op.h"
#include "tape/onnx/import/modes.h"
#include "tape/onnx/import/narrow_types.h"
#include "tape/onnx/import/value_roles.h"

namespace tape::detail::importer {
namespace {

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

// The keys of state(). Subgraphs may each have an initialiser of the same name.
class StateKeys {
 public:
  std::string add(const std::string& name) {
    std::string key = name;
    while (!keys_.insert(key).second) key = fmt::format("{}_{}", name, ++repeats_[name]);
    return key;
  }

 private:
  std::unordered_set<std::string> keys_;
  std::map<std::string, std::size_t> repeats_;
};

// Gives each step its kernel.
class Binder {
 public:
  Binder(Plan& plan, const tape::onnx::LoadOptions& options, std::vector<NarrowType> narrow, StateKeys& keys)
      : plan_(plan), options_(options), narrow_(std::move(narrow)), keys_(keys) {}

  void bind(Block& block) {
    for (Step& step : block.steps) {
      try {
        if (!step.graph_kernel) bind_op(step);
      } catch (const InvalidArgument& error) {
        io::refuse("{}: {}", describe(*step.node), error.what());
      }
      follow_flows(step);
      for (Block& inner : step.blocks) bind(inner);
      follow_flows(step);
    }
    std::erase_if(block.steps, is_constant);
  }

 private:
  static bool is_constant(const Step& step) {
    return step.spec != nullptr && step.inputs.empty() && !step.generator;
  }

  void follow_flows(const Step& step) {
    for (const Flow& flow : step.flows) {
      if (narrow_[flow.from] != nullptr) narrow_[flow.to] = narrow_[flow.from];
    }
  }

  void bind_op(Step& step) {
    if (step.outputs.empty()) fail("it has no outputs");
    const auto custom = options_.custom_ops.find(step.node->op.type);
    if (custom == options_.custom_ops.end()) return bind_built_in(step);
    step.kernel = [convert = custom->second, node = Loader::node(step.node)](Arguments& in) {
      return convert(node, in.tensors);
    };
  }

  void bind_built_in(Step& step) {
    if (step.node->opset == 0) fail("the model does not import ONNX's own opset");
    if (const GraphOp* op = find_graph_op(step.node->op)) return bind_graph_op(step, *op);
    step.spec = find_built_in(step.node->op);
    step.spec->check_counts(*step.node);
    NodeReader reader = reader_of(step, step.spec->kind);
    step.kernel = step.spec->build(reader);
    reader.refuse_unread_attributes();
    step.kind = reader.kind();
    if (step.kind == OpKind::composite) step.kernel = rounding_once(std::move(step.kernel));
    follow_narrow_types(step, reader, narrow_);
    if (reader.wants_generator()) add_generator(step, reader.seed());
    if (is_constant(step) && step.outputs[0] != no_value) {
      Arguments none;
      plan_.constants[step.outputs[0]] = step.kernel(none).tensors[0];
    }
  }

  void bind_graph_op(Step& step, const GraphOp& op) {
    if (step.node->opset < op.first_opset)
      fail("the op came with opset {}, but the model imports {}", op.first_opset, step.node->opset);
    NodeReader reader = reader_of(step, OpKind::selection);
    step.graph_op = op.type;
    step.graph_kernel = op.build(reader, step);
    reader.refuse_unread_attributes();
  }

  NodeReader reader_of(const Step& step, OpKind kind) const {
    Tensors constants;
    std::vector<NarrowType> types;
    for (const Use& input : step.inputs) {
      constants.push_back(input.value != no_value ? plan_.constants[input.value] : Tensor());
      types.push_back(input.value != no_value ? narrow_[input.value] : nullptr);
    }
    return {*step.node, step.node->opset, kind, std::move(constants), std::move(types)};
  }

  void add_generator(Step& step, std::optional<std::uint64_t> seed) {
    auto& generators = plan_.contents.generators;
    step.generator = generators.size();
    generators.push_back({keys_.add(fmt::format("generator_{}", generators.size())),
                          std::make_shared<Rng>(seed.value_or(generators.size()))});
  }

  Plan& plan_;
  const tape::onnx::LoadOptions& options_;
  std::vector<NarrowType> narrow_;
  StateKeys& keys_;
};

// So that a run holds no value longer than it must, and ops can reuse buffers.
void mark_last_uses(Block& block, std::vector<bool>& needed_later) {
  const auto mark = [&](std::vector<Use>& uses) {
    for (Use& use : std::views::reverse(uses)) {
      if (use.value == no_value) continue;
      use.is_last_use = !needed_later[use.value];
      needed_later[use.value] = true;
    }
  };
  mark(block.outputs);
  for (Step& step : std::views::reverse(block.steps)) {
    for (ValueId& output : step.outputs) {
      if (output != no_value && !needed_later[output]) output = no_value;
    }
    // A block may run again, so what it captures lasts until the step is over.
    mark(step.captures);
    mark(step.inputs);
    for (Block& inner : step.blocks) mark_last_uses(inner, needed_later);
  }
}

void mark_last_uses(Plan& plan) {
  std::vector<bool> needed_later;
  for (const Tensor& constant : plan.constants) needed_later.push_back(constant.defined());
  for (const VariableUse& variable : plan.variables) needed_later[variable.value] = true;
  mark_last_uses(plan.main, needed_later);
}

void add_variables(Plan& plan, const std::vector<std::string>& keys) {
  const ValueRoles roles = find_value_roles(plan);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    VariableUse& use = plan.variables[i];
    Tensor value = std::move(plan.source.tensors[use.slot]);
    // What holds infinities is a mask, and weight decay would turn it to NaN.
    const bool trainable = roles.may_train[use.value] && all_finite(value);
    use.steers = roles.steers[use.value];
    use.is_likely_constant = trainable && looks_like_constant(keys[i], value, roles, use.value);
    plan.contents.variables.push_back({keys[i], Variable(std::move(value), {keys[i], trainable})});
  }
}

}  // namespace

Plan make_plan(ModelFile file, const tape::onnx::LoadOptions& options) {
  ConnectedGraph graph = connect(file.graph);
  Plan plan;
  plan.main = std::move(graph.main);
  plan.source = std::move(file.source);
  plan.means_its_batches = file.means_its_batches;
  plan.max_loop_iterations = options.max_loop_iterations;
  plan.constants.resize(graph.value_count);
  std::vector<NarrowType> narrow(graph.value_count);
  for (const GraphValue& input : file.graph.inputs) {
    narrow[plan.main.inputs[plan.input_names.size()]] = input.narrow;
    plan.input_names.push_back(input.name);
  }
  for (const GraphValue& output : file.graph.outputs) plan.output_names.push_back(output.name);

  StateKeys keys;
  std::vector<std::string> variable_keys;
  for (const auto& [initializer, value] : graph.initializers) {
    narrow[value] = initializer.narrow;
    const Tensor& elements = plan.source.tensors[initializer.slot];
    // A float that was widened could not be saved in its own type once it was trained.
    if (is_float(elements.dtype()) && initializer.narrow == nullptr) {
      plan.variables.push_back({value, initializer.slot});
      variable_keys.push_back(keys.add(initializer.name));
    } else {
      plan.constants[value] = elements;
    }
  }
  Binder(plan, options, std::move(narrow), keys).bind(plan.main);
  add_variables(plan, variable_keys);
  bind_modes(plan, options.update_batch_statistics);
  mark_last_uses(plan);
  return plan;
}

}  // namespace tape::detail::importer

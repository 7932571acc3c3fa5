#include "tape/onnx/import/connect.h"

#include <set>
#include <unordered_map>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/running_order.h"

namespace tape::detail::importer {
namespace {

struct Scope;

// An attribute, with the scope that its subgraph's names belong to.
struct BoundAttribute {
  const Attribute* value;
  NarrowType narrow;
  const Scope* scope;
};
using BoundAttributes = std::map<std::string_view, BoundAttribute>;

// The names of a graph, or of one call of a function.
struct Scope {
  const Scope* outer = nullptr;
  const BoundAttributes* arguments = nullptr;  // of the call that it is in
  std::unordered_map<std::string_view, ValueId> values{};

  void define(const std::string& name, ValueId value) {
    if (name.empty()) io::refuse("an input or initialiser has no name");
    if (!values.emplace(name, value).second) io::refuse("the value {} is defined twice", io::excerpt(name));
  }
  // A function's input that the caller leaves out is found, as no_value.
  std::optional<ValueId> find(const std::string& name) const {
    if (const auto entry = values.find(name); entry != values.end()) return entry->second;
    return outer != nullptr ? outer->find(name) : std::nullopt;
  }
};

// One that refers to an attribute which the caller leaves out is left out too.
BoundAttributes bind_attributes(const GraphNode& node, const Scope& scope) {
  BoundAttributes bound;
  for (const auto& [name, value] : node.attributes) {
    const auto narrow = node.narrow_types.find(name);
    bound[name] = {&value, narrow != node.narrow_types.end() ? narrow->second : nullptr, &scope};
  }
  for (const auto& [name, argument] : node.references) {
    if (const auto entry = scope.arguments->find(argument); entry != scope.arguments->end())
      bound[name] = entry->second;
  }
  return bound;
}

// The node as one call of its function has it.
std::shared_ptr<const GraphNode> specialized(const GraphNode& general, const BoundAttributes& attributes,
                                             const std::vector<Use>& inputs) {
  const auto node = std::make_shared<GraphNode>(general);
  for (const auto& [name, attribute] : attributes) {
    node->attributes.emplace(name, *attribute.value);
    if (attribute.narrow != nullptr) node->narrow_attribute = attribute.narrow;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].value == no_value) node->inputs[i].clear();
  }
  return node;
}

template <class T>
std::size_t copied_bytes(const T& value) {
  if constexpr (requires { value.front().c_str(); }) {
    std::size_t bytes = 0;
    for (const std::string& text : value) bytes += sizeof(std::string) + text.size();
    return bytes;
  } else if constexpr (requires { value.front(); }) {
    return value.size() * sizeof(value.front());
  } else {
    return sizeof(value);
  }
}

// Towards max_nodes. Each call copies a function's nodes, so one counts again for each KiB of names and
// lists.
std::uint64_t weight_of(const GraphNode& node, const BoundAttributes& attributes) {
  std::size_t bytes = copied_bytes(node.inputs) + copied_bytes(node.outputs) + node.name.size() +
                      node.owner.size() + node.op.type.size() + node.op.domain.size();
  for (const auto& [name, argument] : node.references) bytes += 64 + name.size() + argument.size();
  for (const auto& [name, attribute] : attributes)
    bytes += 64 + name.size() +
             std::visit([](const auto& value) { return copied_bytes(value); }, *attribute.value);
  return 1 + bytes / 1024;
}

// The values that were numbered before `first_inner` are from outside.
std::vector<Use> captures_of(const std::vector<Block>& blocks, ValueId first_inner) {
  std::set<ValueId> outer;
  const auto note = [&](const std::vector<Use>& uses) {
    for (const Use& use : uses) {
      if (use.value < first_inner) outer.insert(use.value);
    }
  };
  for (const Block& block : blocks) {
    note(block.outputs);
    for (const Step& step : block.steps) {
      note(step.inputs);
      note(step.captures);
    }
  }
  std::vector<Use> captures;
  captures.reserve(outer.size());
  for (const ValueId value : outer) captures.push_back({value});
  return captures;
}

class Connector {
 public:
  ConnectedGraph connect_main(const Graph& graph) {
    result_.main = connect_graph(graph, {});
    return std::move(result_);
  }

 private:
  ValueId define(Scope& scope, const std::string& name) {
    scope.define(name, result_.value_count);
    return result_.value_count++;
  }

  Block connect_graph(const Graph& graph, Scope scope) {
    Block block{"", graph.inputs, graph.outputs, {}, {}, {}};
    for (const GraphValue& input : graph.inputs) block.inputs.push_back(define(scope, input.name));
    for (const Initializer& initializer : graph.initializers) {
      const auto [entry, is_new] = initializers_.emplace(initializer.slot, result_.value_count);
      if (is_new) result_.initializers.emplace_back(initializer, result_.value_count++);
      scope.define(initializer.name, entry->second);
    }
    add_steps(graph.nodes, scope, block.steps);
    block.steps = in_running_order(std::move(block.steps));
    if (graph.outputs.empty()) io::refuse("its graph has no outputs");
    for (const GraphValue& output : graph.outputs) {
      block.outputs.push_back({scope.find(output.name).value_or(no_value)});
      if (block.outputs.back().value == no_value)
        io::refuse("nothing defines its output {}", io::excerpt(output.name));
    }
    return block;
  }

  void add_steps(const GraphNodes& nodes, Scope& scope, std::vector<Step>& steps) {
    for (const auto& node : nodes) {
      for (const std::string& name : node->outputs) {
        if (!name.empty()) define(scope, name);
      }
    }
    for (const auto& node : nodes) {
      const BoundAttributes attributes = bind_attributes(*node, scope);
      charge(node->owner.empty() ? 1 : weight_of(*node, attributes));
      Step step{node};
      for (const std::string& name : node->outputs)
        step.outputs.push_back(scope.find(name).value_or(no_value));
      for (const std::string& name : node->inputs) {
        const std::optional<ValueId> value = scope.find(name);
        if (!name.empty() && !value)
          io::refuse("{} reads {}, which nothing defines", describe(*node), io::excerpt(name));
        step.inputs.push_back({value.value_or(no_value)});
      }
      if (node->callee != nullptr) {
        add_call(std::move(step), attributes, steps);
        continue;
      }
      if (!node->owner.empty()) step.node = specialized(*node, attributes, step.inputs);
      add_blocks(step, attributes);
      steps.push_back(std::move(step));
    }
  }

  void add_blocks(Step& step, const BoundAttributes& attributes) {
    const ValueId first_inner = result_.value_count;
    for (const auto& [name, attribute] : attributes) {
      const auto* graph = std::get_if<Subgraph>(attribute.value);
      if (graph == nullptr) continue;
      const ScopedValue<int> deeper(subgraph_depth_, subgraph_depth_ + 1);
      check_subgraph_depth(subgraph_depth_);
      charge(((*graph)->inputs.size() + (*graph)->initializers.size() + (*graph)->outputs.size()) / 8);
      // The survey of the file cannot foresee how these multiply, so they reach the limit sooner.
      if (step.node->references.contains(std::string(name))) charge(100);
      try {
        step.blocks.push_back(connect_graph(**graph, {attribute.scope, attribute.scope->arguments}));
      } catch (const FileError& error) {
        io::refuse("{}: attribute {}: {}", describe(*step.node), io::excerpt(name), error.what());
      }
      step.blocks.back().attribute = name;
    }
    step.captures = captures_of(step.blocks, first_inner);
  }

  // The function's steps join the caller's. `call` then only hands their results on.
  void add_call(Step call, BoundAttributes arguments, std::vector<Step>& steps) {
    const LocalFunction& function = *call.node->callee;
    const ScopedValue<int> deeper(function_depth_, function_depth_ + 1);
    check_function_depth(function_depth_);
    if (call.inputs.size() > function.inputs.size() || call.outputs.size() > function.outputs.size()) {
      io::refuse("{} has {} inputs and {} outputs, but its function has {} and {}", describe(*call.node),
                 call.inputs.size(), call.outputs.size(), function.inputs.size(), function.outputs.size());
    }
    charge(function.inputs.size() / 32 + function.defaults.attributes.size() / 16);
    Scope scope{nullptr, &arguments};
    arguments.merge(bind_attributes(function.defaults, scope));
    call.inputs.resize(function.inputs.size(), {no_value});
    for (std::size_t i = 0; i < function.inputs.size(); ++i)
      scope.define(function.inputs[i], call.inputs[i].value);
    add_steps(function.nodes, scope, steps);

    call.inputs.assign(call.outputs.size(), {no_value});
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (call.outputs[i] == no_value) continue;
      call.inputs[i].value = scope.find(function.outputs[i]).value_or(no_value);
      if (call.inputs[i].value == no_value)
        io::refuse("nothing defines the output {} of {}", io::excerpt(function.outputs[i]),
                   describe(*call.node));
      call.flows.push_back({call.inputs[i].value, call.outputs[i]});
    }
    call.graph_kernel = [](Values& results, const Step&, Run&) { return std::move(results); };
    steps.push_back(std::move(call));
  }

  void charge(std::uint64_t nodes) { check_node_count(node_count_ += nodes); }

  ConnectedGraph result_;
  std::unordered_map<std::size_t, ValueId> initializers_;  // by slot
  std::uint64_t node_count_ = 0;
  int subgraph_depth_ = 0, function_depth_ = 0;
};

}  // namespace

ConnectedGraph connect(const Graph& graph) { return Connector().connect_main(graph); }

}  // namespace tape::detail::importer

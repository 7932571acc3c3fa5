#include "tape/onnx/import/run.h"

#include <algorithm>
#include <new>

#include "tape/api/trace_error.h"
#include "tape/dispatch/tracing.h"
#include "tape/io/diagnostics.h"
#include "tape/onnx/import/graph_op.h"

namespace tape::detail::importer {
namespace {

bool fits_declared_extents(const Shape& shape, const Ints& extents) {
  if (shape.size() != extents.size()) return false;
  for (std::size_t axis = 1; axis < extents.size(); ++axis) {
    if (extents[axis] >= 0 && extents[axis] != shape[axis]) return false;
  }
  return true;
}

void check_model_input(const GraphValue& declared, const Tensor& x, Device device) {
  const auto name = [&] { return io::excerpt(declared.name); };
  if (!x.defined()) fail("the input {} is undefined", name());
  if (x.device() != device)
    fail<DeviceError>("the input {} is on {}, but the model was loaded on {}", name(), x.device(), device);
  if (declared.dtype && x.dtype() != *declared.dtype)
    fail("the input {} is {}, but the model takes {}; convert with cast", name(), x.dtype(), *declared.dtype);
  if (!declared.extents || fits_declared_extents(x.shape(), *declared.extents)) return;
  std::string wanted;
  for (const std::int64_t extent : *declared.extents)
    wanted += wanted.empty() ? "any" : extent < 0 ? ", any" : fmt::format(", {}", extent);
  fail("the input {} has shape {}, but the model takes [{}]", name(), x.shape(), wanted);
}

void check_batch_sizes(const std::vector<GraphValue>& declared, const Tensors& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const GraphValue& own = declared[i];
    if (!own.extents || own.extents->empty()) continue;
    const std::int64_t size = inputs[i].dim(0), fixed = own.extents->front();
    if (fixed >= 0 && size != fixed)
      fail("the input {} has {} rows, but the model was saved for {} only", io::excerpt(own.name), size,
           fixed);
    const auto first = std::ranges::find(declared, own.batch, &GraphValue::batch);
    if (!own.batch.empty() && inputs[first - declared.begin()].dim(0) != size) {
      fail("the inputs {} and {} have {} and {} rows, but were saved with one batch size",
           io::excerpt(first->name), io::excerpt(own.name), inputs[first - declared.begin()].dim(0), size);
    }
  }
}

template <class... Exceptions>
void rethrow_if_any_of(const Error& error, const std::string& message) {
  ((dynamic_cast<const Exceptions*>(&error) != nullptr ? throw Exceptions(message) : void()), ...);
}

template <class Action>
auto about_node(const GraphNode& node, Action action) try {
  return action();
} catch (const Error& error) {
  rethrow_if_any_of<InvalidArgument, IndexError, NumericsError, DeviceError, OutOfMemory, TraceError>(
      error, fmt::format("in {}: {}", describe(node), error.what()));
  throw;
} catch (const std::bad_alloc&) {
  throw OutOfMemory(fmt::format("in {}: out of memory", describe(node)));
} catch (const std::length_error&) {
  throw OutOfMemory(fmt::format("in {}: out of memory", describe(node)));
}

// Errors, tape entries and CheckNumerics speak of the ONNX op, and of the line that called the model.
Tensors run_built_in(const Step& step, Arguments& in, Run& run, Location where) {
  const Call call(step.spec->type, in.tensors, where);
  Tensors outputs = (step.modal_kernel ? step.modal_kernel(in, run) : step.kernel(in)).tensors;
  if (step.kind != OpKind::selection) {
    for (Tensor& output : outputs) output = call.result(std::move(output));
  }
  return outputs;
}

// A trace hides a variable's elements, but needs those that give shapes. So it takes them as a constant, and
// holds until the variable is assigned. While the snapshot lives, that takes a new buffer.
Tensor read_as_constant(const Variable& variable) {
  const auto snapshot = [variable] { return read_through(nullptr, variable, Reading::snapshot); };
  this_thread.tracer->note_setting(
      &Access::cell(variable), Access::shared_cell(variable),
      [snapshot, seen = snapshot()] { return impl_of(snapshot()).data == impl_of(seen).data; });
  return snapshot();
}

}  // namespace

Run::Run(const Plan& plan, std::optional<nn::Mode> mode, Location where)
    : plan_(plan), mode_(mode), where_(where), values_(plan.constants.size()) {
  for (ValueId value = 0; value < values_.size(); ++value) values_[value].tensor = plan.constants[value];
  for (std::size_t i = 0; i < plan.variables.size(); ++i) {
    const bool is_constant =
        plan.variables[i].steers && this_thread.tracer != nullptr && !variable(i).trainable();
    values_[plan.variables[i].value].tensor =
        is_constant ? read_as_constant(variable(i)) : variable(i).value();
  }
  generators_.reserve(plan.contents.generators.size());
  for (const auto& entry : plan.contents.generators) generators_.push_back(*entry.value);
}

Value Run::read(const Use& use) {
  if (use.value == no_value) return {};
  return use.is_last_use ? std::move(values_[use.value]) : values_[use.value];
}

void Run::run_tensor_step(const Step& step) {
  Arguments in{{}, step.generator ? &generators_[*step.generator] : nullptr};
  in.tensors.resize(step.inputs.size());
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    if (step.inputs[i].value == no_value) continue;
    Value input = read(step.inputs[i]);
    if (!input.tensor.defined()) {
      if (step.spec == nullptr || step.node->op.type != "Identity")
        fail("in {}: input {} must be a tensor, but is {}", describe(*step.node), i, kind_of(input));
      if (step.outputs[0] != no_value) values_[step.outputs[0]] = std::move(input);
      return;
    }
    in.tensors[i] = std::move(input.tensor);
  }
  const UserCode outermost;
  Tensors outputs = step.spec != nullptr
                        ? about_node(*step.node, [&] { return run_built_in(step, in, *this, where_); })
                        : step.kernel(in).tensors;
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] == no_value) continue;
    if (i >= outputs.size() || !outputs[i].defined())
      fail("the converter for {} gave no output {}", describe(*step.node), i);
    values_[step.outputs[i]].tensor = std::move(outputs[i]);
  }
}

void Run::run_graph_step(const Step& step) {
  Values inputs;
  for (const Use& input : step.inputs) inputs.push_back(read(input));
  const UserCode outermost;
  const Call call(step.graph_op, where_);
  Values outputs = about_node(*step.node, [&] { return step.graph_kernel(inputs, step, *this); });
  for (const Use& capture : step.captures) {
    if (capture.is_last_use) values_[capture.value] = {};
  }
  for (std::size_t i = 0; i < step.outputs.size(); ++i) {
    if (step.outputs[i] != no_value) values_[step.outputs[i]] = std::move(outputs[i]);
  }
}

Values Run::run_block(const Block& block, Values inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) values_[block.inputs[i]] = std::move(inputs[i]);
  for (const Step& step : block.steps) {
    if (step.graph_kernel) {
      run_graph_step(step);
    } else {
      run_tensor_step(step);
    }
  }
  Values outputs;
  for (const Use& output : block.outputs) outputs.push_back(read(output));
  return outputs;
}

Values Run::iterate(const Block& body, Values inputs) {
  if (++iterations_ > plan_.max_loop_iterations) {
    fail(
        "the model's loops have gone past the limit of {} iterations in one call; "
        "LoadOptions::max_loop_iterations sets it",
        plan_.max_loop_iterations);
  }
  return run_block(body, std::move(inputs));
}

void Run::assign(std::size_t position, Tensor value) {
  values_[plan_.variables[position].value].tensor = std::move(value);
  assigned_.insert(position);
}

void Run::commit() {
  StateWrites writes;
  for (const std::size_t position : assigned_)
    writes.add(variable(position), values_[plan_.variables[position].value].tensor);
  for (std::size_t i = 0; i < generators_.size(); ++i) {
    Rng& kept = *plan_.contents.generators[i].value;
    // Threads may share a model as long as it draws nothing. A copy shares its position's buffer until it
    // draws.
    if (impl_of(kept.state()).data != impl_of(generators_[i].state()).data) kept = generators_[i];
  }
  writes.commit();
}

Tensors run_plan(const Plan& plan, const Tensors& inputs, std::optional<nn::Mode> mode, Location where) {
  if (inputs.size() != plan.input_names.size()) {
    std::string names;
    for (const std::string& name : plan.input_names) names += (names.empty() ? "" : ", ") + io::excerpt(name);
    fail("the model takes {} inputs ({}), but got {}", plan.input_names.size(), names, inputs.size());
  }
  Values given;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_model_input(plan.main.declared_inputs[i], inputs[i], plan.device);
    given.push_back({inputs[i]});
  }
  if (plan.means_its_batches) check_batch_sizes(plan.main.declared_inputs, inputs);
  Run run(plan, mode, where);
  const DeviceScope on_device(plan.device);
  const Values results = run.run_block(plan.main, std::move(given));
  // Each is a new tensor, also where the graph hands back an input or a constant.
  Tensors outputs;
  for (std::size_t i = 0; i < results.size(); ++i)
    outputs.push_back(identity(tensor_in(results, i, "output")));
  run.commit();
  return outputs;
}

}  // namespace tape::detail::importer

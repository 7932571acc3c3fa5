#include <algorithm>
#include <new>

#include "tape/io/diagnostics.h"
#include "tape/onnx/import/plan.h"

namespace tape::detail::importer {
namespace {

bool fits_declared_extents(const Shape& shape, const Ints& extents) {
  if (shape.size() != extents.size()) return false;
  for (std::size_t axis = 1; axis < extents.size(); ++axis) {
    if (extents[axis] >= 0 && extents[axis] != shape[axis]) return false;
  }
  return true;
}

void check_model_input(const GraphInput& declared, const Tensor& x, Device device) {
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

template <class... Exceptions>
void rethrow_if_any_of(const Error& error, const std::string& message) {
  ((dynamic_cast<const Exceptions*>(&error) != nullptr ? throw Exceptions(message) : void()), ...);
}

// Errors, tape entries and CheckNumerics speak of the ONNX op, and of the line that called the model.
Tensors run_built_in(const Step& step, Arguments& in, Location where) try {
  const Call call(step.spec->type, in.tensors, where);
  Tensors outputs = step.kernel(in).tensors;
  if (step.kind != OpKind::selection) {
    for (Tensor& output : outputs) output = call.result(std::move(output));
  }
  return outputs;
} catch (const Error& error) {
  rethrow_if_any_of<InvalidArgument, IndexError, NumericsError, DeviceError, OutOfMemory>(
      error, fmt::format("in {}: {}", describe(*step.node), error.what()));
  throw;
} catch (const std::bad_alloc&) {
  throw OutOfMemory(fmt::format("in {}: out of memory", describe(*step.node)));
} catch (const std::length_error&) {
  throw OutOfMemory(fmt::format("in {}: out of memory", describe(*step.node)));
}

Tensors run_step(const Step& step, Arguments& in, Location where) {
  const UserCode outermost;
  return step.spec != nullptr ? run_built_in(step, in, where) : step.kernel(in).tensors;
}

}  // namespace

Tensors run_plan(const Plan& plan, const Tensors& inputs, Location where) {
  if (inputs.size() != plan.inputs.size()) {
    std::string names;
    for (const std::string& name : plan.input_names) names += (names.empty() ? "" : ", ") + io::excerpt(name);
    fail("the model takes {} inputs ({}), but got {}", plan.inputs.size(), names, inputs.size());
  }
  Tensors values = plan.constants;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    check_model_input(plan.inputs[i], inputs[i], plan.device);
    values[i] = inputs[i];
  }
  for (std::size_t i = 0; i < plan.variable_values.size(); ++i)
    values[plan.variable_values[i]] = plan.contents.variables[i].value.value();
  // Copies, so that a run that throws leaves the generators alone.
  std::vector<Rng> generators;
  generators.reserve(plan.contents.generators.size());
  for (const auto& entry : plan.contents.generators) generators.push_back(*entry.value);

  const DeviceScope on_device(plan.device);
  for (const Step& step : plan.steps) {
    Arguments in{{}, step.generator ? &generators[*step.generator] : nullptr};
    in.tensors.resize(step.inputs.size());
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const auto [value, is_last_use] = step.inputs[i];
      if (value != no_value) in.tensors[i] = is_last_use ? std::move(values[value]) : values[value];
    }
    Tensors outputs = run_step(step, in, where);
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      if (step.outputs[i] == no_value) continue;
      if (i >= outputs.size() || !outputs[i].defined())
        fail("the converter for {} gave no output {}", describe(*step.node), i);
      values[step.outputs[i]] = std::move(outputs[i]);
    }
  }

  // Each is a new tensor, also where the graph hands back an input or a constant.
  Tensors outputs;
  for (const ValueId value : plan.outputs) outputs.push_back(identity(values[value]));
  for (std::size_t i = 0; i < generators.size(); ++i) {
    Rng& kept = *plan.contents.generators[i].value;
    // Threads may share a model as long as it draws nothing. A copy shares its position's buffer until it
    // draws.
    if (impl_of(kept.state()).data != impl_of(generators[i].state()).data) kept = generators[i];
  }
  return outputs;
}

}  // namespace tape::detail::importer

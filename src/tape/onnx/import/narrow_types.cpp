#include "tape/onnx/import/narrow_types.h"

#include "tape/onnx/import/ops/conversion.h"

namespace tape::detail::importer {
namespace {

NarrowType type_from_inputs(const Step& step, const NodeReader& reader) {
  if (step.kind == OpKind::discrete || step.kind == OpKind::conversion) return nullptr;
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    const bool gives_type = step.role(i) == InputRole::data ||
                            (step.role(i) == InputRole::fixed && step.kind == OpKind::selection);
    if (gives_type && reader.narrow_input(i) != nullptr) return reader.narrow_input(i);
  }
  return step.node->narrow_attribute;
}

Kernel wrapping(Kernel kernel, NarrowType type) {
  if (is_float(type->dtype)) fail("the dtype {} is not handled by this op; Cast it first", type->name);
  return [kernel = std::move(kernel), type](Arguments& in) {
    Results results = kernel(in);
    Tensor& y = results.tensors[0];
    if (y.dtype() != type->dtype) fail("dtypes {} and {} do not mix", type->name, y.dtype());
    y = converted(y, *type);
    return results;
  };
}

}  // namespace

void follow_narrow_types(Step& step, const NodeReader& reader, std::vector<NarrowType>& narrow) {
  const NarrowType type = reader.result_type().value_or(type_from_inputs(step, reader));
  if (type == nullptr) return;
  if (!reader.result_type() && step.kind != OpKind::selection)
    step.kernel = wrapping(std::move(step.kernel), type);
  // Further outputs are positions or counts, except those of an op that gives any number.
  const std::size_t typed = step.spec->outputs == any_count ? step.outputs.size() : 1;
  for (std::size_t i = 0; i < typed; ++i) {
    if (step.outputs[i] != no_value) narrow[step.outputs[i]] = type;
  }
}

}  // namespace tape::detail::importer

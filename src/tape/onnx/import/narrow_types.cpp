#include "tape/onnx/import/narrow_types.h"

namespace tape::detail::importer {

void follow_narrow_types(const Step& step, std::vector<NarrowType>& narrow) {
  if (step.spec == nullptr) return;
  NarrowType result = step.node->narrow_attribute;
  for (std::size_t i = 0; i < step.inputs.size(); ++i) {
    const ValueId value = step.inputs[i].value;
    if (value == no_value || narrow[value] == nullptr || step.role(i) == InputRole::setting) continue;
    const bool gives_own_dtype = step.kind == OpKind::discrete || (step.kind == OpKind::conversion && i == 0);
    if (step.kind == OpKind::selection) {
      result = narrow[value];
    } else if (!gives_own_dtype && step.role(i) != InputRole::fixed) {
      fail("the dtype {} is not handled by this op; Cast it first", narrow[value]);
    }
  }
  for (const ValueId output : step.outputs) {
    if (output != no_value) narrow[output] = result;
  }
}

}  // namespace tape::detail::importer

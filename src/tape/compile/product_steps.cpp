#include "tape/compile/product_steps.h"

#include "kernels/common/element_ops.h"
#include "tape/compile/windows.h"

namespace tape::detail {
namespace {

Step step_without_kernel(const char* name, const BufferViews& inputs, const BufferView& out) {
  Step step{.kernel = nullptr, .writes = {out.buffer}, .name = name, .bytes = out.view.bytes()};
  for (const BufferView* input : inputs) {
    step.reads.push_back(input->buffer);
    step.bytes += input->view.bytes();
  }
  return step;
}

std::optional<BufferId> packed_buffer(const FusedLayer& layer, const Program& program, Schedule& schedule) {
  const Buffer source = schedule.buffers[layer.weights.buffer];
  if (source.kind != Buffer::Kind::state || program.states[source.index].written) return std::nullopt;
  std::optional<PackedWeights> weights = PackedWeights::find(program.states[source.index].variable, layer);
  if (!weights) return std::nullopt;
  const auto known = std::ranges::find(schedule.packings, *weights, &Schedule::Packing::weights);
  if (known != schedule.packings.end()) return known->packed;
  const BufferId packed = schedule.add_buffer({Buffer::Kind::working, 0, 0, Device::cpu()});
  schedule.packings.push_back({std::move(*weights), layer.weights.buffer, packed});
  return packed;
}

}  // namespace

Step product_step(const Structure& structure, const BufferViews& inputs, const BufferView& out,
                  Schedule& schedule) {
  FusedProduct product{*inputs[0], *inputs[1], out, {}, structure.rectifies};
  Step step = step_without_kernel("matmul", inputs, out);
  if (inputs.size() == 3) {
    product.addend = broadcast_view(*inputs[2], out.view.shape);
    step.note_op("add");
  }
  if (product.rectifies) step.note_op("relu");
  const std::optional<std::int64_t> workspace = host_product_workspace(product);
  step.can_fail = !workspace;
  if (workspace.value_or(0) > 0) {
    product.workspace = schedule.add_buffer(View({{*workspace}, DType::uint8}, nullptr));
    step.writes.push_back(product.workspace->buffer);
  }
  step.kernel = host_product_kernel(product);
  return step;
}

Step layer_step(const Operation& operation, const BufferViews& inputs, const BufferView& out,
                const Program& program, Schedule& schedule) {
  FusedLayer layer{*inputs[0], *inputs[1], out, operation.structure.window};
  Step step = step_without_kernel(operation.name, inputs, out);
  std::size_t next = 2;
  for (const ElementOp op : operation.structure.endings) {
    layer.endings.push_back({op, {}});
    for (int i = 1; i < traits_of(op).arity; ++i) layer.endings.back().operands.push_back(*inputs[next++]);
    step.note_op(traits_of(op).name);
  }
  layer.packed = packed_buffer(layer, program, schedule);
  step.kernel = host_layer_kernel(std::move(layer));
  return step;
}

}  // namespace tape::detail

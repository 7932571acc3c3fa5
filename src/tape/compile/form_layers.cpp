// Convolutions, and products with weights that stay as they are, take in the light ops that follow them.
#include <map>

#include "kernels/common/layer_endings.h"
#include "tape/compile/node_maker.h"
#include "tape/core/fused_layer.h"

namespace tape::detail {
namespace {

class LayerFormer {
 public:
  LayerFormer(Dataflow& flow, const Program& program) : flow_(flow), program_(program) {}

  bool run() {
    for (NodeId id = 0; id < flow_.size(); ++id) {
      if (flow_.nodes[id].role != Role::op || flow_.nodes[id].spec == 0) continue;
      if (is_convolution(id) || has_steady_weights(id)) {
        layers_.emplace(id, Layer{id, {flow_.input(id, 0), flow_.input(id, 1)}});
      } else if (!layers_.empty()) {
        try_to_extend(id);
      }
      if (flow_.kind(id) == OpKind::opaque || flow_.kind(id) > OpKind::reduce) last_heavy_ = id;
    }
    for (const auto& [id, layer] : layers_) put_in_place(id, layer);
    return !layers_.empty();
  }

 private:
  struct Layer {
    NodeId first;
    std::vector<NodeId> inputs;
    SmallVector<ElementOp, 4> endings{};
  };

  bool suits_kernel(NodeId id) const {
    const auto is_plain = [&](NodeId x) {
      return flow_.is_fusable(x) && flow_.spec(x).dtype == DType::float32;
    };
    return is_plain(id) && std::ranges::all_of(flow_.inputs(id), is_plain) &&
           flow_.structure(id).precision == Precision::full &&
           flow_.spec(flow_.input(id, 1)).size / flow_.spec(id).shape[-1] <=
               8 * usual_thresholds.longest_running_sum;
  }

  bool is_convolution(NodeId id) const {
    const std::optional<Window>& window = flow_.structure(id).window;
    return window && flow_.spec(id).rank() == 4 && suits_kernel(id) &&
           host_layer_suits(*window, flow_.spec(flow_.input(id, 0)).shape,
                            flow_.spec(flow_.input(id, 1)).shape, flow_.spec(id).shape);
  }

  // One row reads each weight once, and is as fast without packing. A transposed x would have to be copied.
  bool has_steady_weights(NodeId id) const {
    if (!flow_.is_plain_product(id) || flow_.kind(flow_.input(id, 0)) == OpKind::permute) return false;
    const Shape& shape = flow_.spec(id).shape;
    if (shape[0] == 1 || shape[1] < thresholds.least_layer_channels) return false;
    const NodeId weights = flow_.input(id, 1);
    return flow_.spec(weights).size >= thresholds.least_packed_weights &&
           is_steady(flow_, program_, weights) && suits_kernel(id);
  }

  bool can_be_operand(NodeId operand, NodeId ending) const {
    const View &spec = flow_.spec(operand), &result = flow_.spec(ending);
    if (spec.dtype != DType::float32 || !flow_.is_fusable(operand)) return false;
    if (spec.size == 1) return true;
    return flow_.inputs(ending).size() == 2 && spec.shape[-1] == result.shape[-1] &&
           (spec.size == result.shape[-1] || spec.size == result.size);
  }

  // The input of the node whose layer it can end, if any. Of two, the later takes the other as its operand.
  NodeId layer_ended_by(NodeId id) const {
    const bool is_ending = flow_.kind(id) == OpKind::map &&
                           std::ranges::count(layer_ending_ops, flow_.structure(id).element) == 1;
    if (!is_ending && flow_.kind(id) != OpKind::reshape) return no_node;
    const bool commutes = flow_.is_map(id, ElementOp::add) || flow_.is_map(id, ElementOp::multiply);
    const View& spec = flow_.spec(id);
    NodeId found = no_node;
    for (const NodeId input : flow_.inputs(id).first(commutes ? 2 : 1)) {
      const bool fits = layers_.contains(input) && flow_.uses[input] == 1 && spec.rank() > 0 &&
                        flow_.spec(input).size == spec.size && flow_.spec(input).shape[-1] == spec.shape[-1];
      if (fits && (found == no_node || input > found)) found = input;
    }
    return found;
  }

  void try_to_extend(NodeId id) {
    const NodeId before = layer_ended_by(id);
    if (before == no_node) return;
    // A layer runs where it ends, and until then its input lives in place of its result.
    const Layer& so_far = layers_.at(before);
    if (so_far.first != last_heavy_ && flow_.spec(so_far.inputs[0]).size > flow_.spec(id).size) return;
    std::vector<NodeId> operands(flow_.inputs(id).begin(), flow_.inputs(id).end());
    std::erase(operands, before);
    if (!std::ranges::all_of(operands, [&](NodeId operand) { return can_be_operand(operand, id); })) return;
    Layer layer = std::move(layers_.extract(before).mapped());
    layer.inputs.insert(layer.inputs.end(), operands.begin(), operands.end());
    if (flow_.kind(id) == OpKind::map) layer.endings.push_back(flow_.structure(id).element);
    layers_.emplace(id, std::move(layer));
  }

  void put_in_place(NodeId id, const Layer& layer) {
    const std::uint32_t operation = flow_.add_operation(
        flow_.operation(layer.first).name,
        {.kind = OpKind::layer, .window = flow_.structure(layer.first).window, .endings = layer.endings});
    maker_.work_for(layer.first);
    const NodeId made = flow_.add_op(operation, flow_.spec(layer.first), layer.first, layer.inputs);
    maker_.become(id, maker_.reshaped(made, flow_.spec(id).shape));
  }

  Dataflow& flow_;
  const Program& program_;
  NodeMaker maker_{flow_};
  NodeId last_heavy_ = no_node;
  std::map<NodeId, Layer> layers_;  // by their last op
};

}  // namespace

bool is_steady(const Dataflow& flow, const Program& program, NodeId id) {
  while (flow.nodes[id].role == Role::op && flow.structure(id).is_view()) id = flow.input(id, 0);
  return flow.nodes[id].role == Role::read && !program.states[flow.nodes[id].index].written;
}

bool form_layers(Dataflow& flow, const Program& program) { return LayerFormer(flow, program).run(); }

}  // namespace tape::detail

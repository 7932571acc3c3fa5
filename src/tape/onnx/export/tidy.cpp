#include "tape/onnx/export/tidy.h"

#include <unordered_map>

#include "tape/onnx/export/value.h"

namespace tape::detail::exporter {
namespace {

bool turns_to_channels_last(Value x) {
  return x && x.is("Transpose") && x.node().attribute<Dims>("perm") == Dims{0, 2, 3, 1};
}

// One number for each position of the last axis.
bool is_per_feature(Value parameter, Value x) {
  return x.rank() > 0 && parameter.rank() == 1 && parameter.dim(0) == x.dim(-1);
}

// The same for any axis, along which `parameter` may have been reshaped. Gives the plain vector.
Value vector_along(int axis, Value parameter, Value x) {
  if (axis == x.rank() - 1 && is_per_feature(parameter, x)) return parameter;
  const int own_axis = axis - (x.rank() - parameter.rank());
  const bool fits = parameter.is("Reshape") && parameter.rank() <= x.rank() && own_axis >= 0 &&
                    parameter.input(0).shape() == Shape{x.dim(axis)} &&
                    parameter.dim(own_axis) == x.dim(axis);
  return fits ? parameter.input(0) : Value();
}

Value with_inputs(Value like, const Values& inputs) {
  return node_of(like.node().op, inputs, like.shape(), like.node().attributes);
}

class AffineFuser {
 public:
  explicit AffineFuser(OnnxGraph& graph) : graph_(graph), uses_(graph.size()) {
    for (const OnnxNode& node : graph.nodes) {
      for (const NodeId input : node.inputs) {
        if (input != no_node) ++uses_[input];
      }
    }
    for (const NodeId output : graph.outputs) ++uses_[output];
  }

  NodeId operator()(NodeId id) {
    const Value y{&graph_, id};
    if (!(y.is("Add") || y.is("Mul")) || !is_float(y.dtype())) return id;
    const Value fused =
        y.is("Add") ? with_addend(y.input(0), y.input(1)) : with_scale(y.input(0), y.input(1));
    uses_.resize(graph_.size(), 1);
    if (!fused) return id;
    uses_[fused.id] = uses_[id];
    return fused.id;
  }

 private:
  // A product that others use would be computed twice.
  bool is_only(Value x, std::string_view op) const { return x.is(op) && uses_[x.id] == 1; }

  static bool is_filled_with(Value x, double number) {
    const Tensor element = x.is(constant_op) ? uniform_element(x.node().value) : Tensor();
    return element.defined() && element.item<double>() == number;
  }

  Value with_scale(Value x, Value scale) const {
    if (x.is("LayerNormalization") && is_per_feature(scale, x) && x.node().inputs.size() == 2 &&
        is_filled_with(x.input(1), 1))
      return with_inputs(x, {x.input(0), scale});
    return as_batch_normalization(x, scale);
  }

  Value with_addend(Value x, Value addend) const {
    // The centring of a batch normalisation is no bias.
    if (is_per_feature(addend, x)) return addend.is("Neg") ? Value() : with_bias(x, addend);
    const Value bias = x.rank() > 2 ? vector_along(1, addend, x) : Value();
    return bias ? with_channel_bias(x, bias) : bias;
  }

  Value with_bias(Value x, Value bias) const {
    if (x.is("LayerNormalization") && x.node().inputs.size() == 2)
      return with_inputs(x, {x.input(0), x.input(1), bias});
    if (is_only(x, "MatMul") && x.rank() == 2)
      return node_of("Gemm", {x.input(0), x.input(1), bias}, x.shape());
    // A product of many rows, and a convolution along one axis, come reshaped.
    if (is_only(x, "Reshape") && is_per_feature(bias, x.input(0))) {
      const Value inner = with_bias(x.input(0), bias);
      return inner ? reshape(inner, x.shape()) : inner;
    }
    if (is_only(x, "Transpose") && x.node().attribute<Dims>("perm").back() == 1) {
      const Value inner = with_channel_bias(x.input(0), bias);
      return inner ? transpose(inner, x.node().attribute<Dims>("perm")) : inner;
    }
    return x.rank() == 2 ? with_channel_bias(x, bias) : Value();
  }

  Value with_channel_bias(Value x, Value bias) const {
    if ((is_only(x, "Conv") || is_only(x, "ConvTranspose")) && x.node().inputs.size() == 2)
      return with_inputs(x, {x.input(0), x.input(1), bias});
    if (is_only(x, "BatchNormalization") && is_filled_with(x.input(2), 0))
      return with_inputs(x, {x.input(0), x.input(1), bias, x.input(3), x.input(4)});
    return {};
  }

  // (x - mean) * (gamma * rsqrt(variance + epsilon)), as nn::BatchNorm and a loaded model have it. As one op,
  // a runtime joins it to its convolution, and the statistics are not trained when the file is loaded.
  Value as_batch_normalization(Value centered, Value scale) const {
    const bool adds = centered.is("Add") && centered.input(1).is("Neg");
    if (!(adds || centered.is("Sub")) || !scale.is("Mul") || !scale.input(1).is("Reciprocal")) return {};
    const Value x = centered.input(0), root = scale.input(1).input(0);
    if (x.rank() < 2 || !root.is("Sqrt") || !root.input(0).is("Add")) return {};
    const std::optional<double> epsilon = root.input(0).input(1).number();
    const int axis = scale.rank() == 1 ? x.rank() - 1 : 1;
    const Value mean = vector_along(axis, adds ? centered.input(1).input(0) : centered.input(1), x);
    const Value gamma = vector_along(axis, scale.input(0), x),
                variance = vector_along(axis, root.input(0).input(0), x);
    if (!epsilon || static_cast<float>(*epsilon) != *epsilon || !mean || !gamma || !variance) return {};
    const Value planes = move_axes(x, axis, 1);
    const Value zeros = filled(graph_, 0, x.dtype(), gamma.shape());
    return move_axes(node_of("BatchNormalization", {planes, gamma, zeros, mean, variance}, planes.shape(),
                             {{"epsilon", static_cast<float>(*epsilon)}}),
                     1, axis);
  }

  OnnxGraph& graph_;
  std::vector<std::uint32_t> uses_;
};

// Where an axis of NHWC is in NCHW.
std::int64_t planar_axis(std::int64_t axis) { return axis == 0 ? 0 : axis % 3 + 1; }

Value planar(Value x) {
  if (x.rank() == 0) return x;
  if (x.rank() == 1) return reshape(x, {x.dim(0), 1, 1});
  return channels_first(x.rank() == 4 ? x : reshape(x, joined(Dims(4 - x.rank(), 1), dims_of(x.shape()))));
}

Dims listed_in(Value constant) {
  const std::vector<std::int64_t> items = constant.node().value.to_vector<std::int64_t>();
  return {items.data(), items.data() + items.size()};
}

// y, computed on NCHW, if an input has just been turned from that.
Value on_planes(Value y) {
  OnnxGraph& graph = *y.graph;
  Values inputs;
  for (const NodeId input : y.node().inputs) inputs.push_back({&graph, input});
  if (y.is("Transpose"))
    return inputs[0].is("Transpose") ? transpose(inputs[0], y.node().attribute<Dims>("perm")) : y;
  if (y.node().value.defined() || y.rank() > 4 || std::ranges::none_of(inputs, turns_to_channels_last))
    return y;
  OnnxNode moved = y.node();
  const auto move_list = [&](std::size_t i) {
    Dims axes = listed_in(inputs[i]);
    for (std::int64_t& axis : axes) axis = planar_axis(axis);
    moved.inputs[i] = integers(graph, axes).id;
  };
  if (moved.is_pointwise || y.is("Concat")) {
    for (std::size_t i = 1; i < inputs.size(); ++i) moved.inputs[i] = planar(inputs[i]).id;
  } else if (y.is("Pad")) {
    const Dims pads = listed_in(inputs[1]);
    moved.inputs[1] =
        integers(graph, {pads[0], pads[3], pads[1], pads[2], pads[4], pads[7], pads[5], pads[6]}).id;
  } else if (y.is("Slice")) {
    move_list(3);
  } else if (moved.op.starts_with("Reduce") && (y.rank() == 4 || listed_in(inputs[1]) == Dims{1, 2})) {
    move_list(1);
  } else if (!y.is("Gather") || inputs[1].rank() != 1) {
    return y;
  }
  moved.inputs[0] = planar(inputs[0]).id;
  for (auto& [name, attribute] : moved.attributes) {
    if (name == "axis") attribute = planar_axis(std::get<std::int64_t>(attribute));
  }
  if (y.rank() < 4) return add_node(graph, std::move(moved));
  moved.shape = {y.dim(0), y.dim(3), y.dim(1), y.dim(2)};
  return channels_last(add_node(graph, std::move(moved)));
}

}  // namespace

void fuse_affine_ops(OnnxGraph& graph) { rewrite(graph, AffineFuser(graph)); }

void keep_channels_first(OnnxGraph& graph) {
  rewrite(graph, [&](NodeId id) { return on_planes({&graph, id}).id; });
}

void merge_equal_nodes(OnnxGraph& graph) {
  std::unordered_map<std::string, NodeId> known;
  rewrite(graph, [&](NodeId id) {
    return known.emplace(node_key(graph.nodes[id], graph.nodes[id].inputs), id).first->second;
  });
}

}  // namespace tape::detail::exporter

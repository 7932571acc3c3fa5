// The layers that linear-attention language models have in place of attention. Each hands its state on.
#include "tape/onnx/import/ops/heads.h"

namespace tape::detail::importer {
namespace {

class LinearAttentionOp {
 public:
  explicit LinearAttentionOp(NodeReader& node)
      : query_heads_(node.required<std::int64_t>("q_num_heads")),
        key_heads_(node.required<std::int64_t>("kv_num_heads")),
        value_heads_(node.opset() >= 29 ? node.integer("v_num_heads", 0) : 0),
        scale_(node.real("scale", 0)),
        gives_every_state_(node.wants_outputs_from(2)) {
    node.integer("chunk_size", 0);  // a hint
    const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
    if (node.has_input(decay) != rule.starts_with("gated") || node.has_input(rate) != rule.ends_with("delta"))
      fail("its decay and beta do not fit the 'update_rule' {}", rule);
    const bool fits = query_heads_ > 0 && key_heads_ > 0 && value_heads_ >= 0 &&
                      (value_heads_ == 0 ? query_heads_ % key_heads_ == 0
                                         : query_heads_ == key_heads_ && value_heads_ % key_heads_ == 0);
    if (!fits) fail("{} query, {} key and {} value heads do not fit", query_heads_, key_heads_, value_heads_);
    if (value_heads_ == 0) value_heads_ = key_heads_;
  }

  Tensors operator()(const Arguments& in) const {
    for (const std::size_t i : {std::size_t{0}, std::size_t{1}, std::size_t{2}, decay, rate}) {
      if (in.has(i) && (in[i].rank() != 3 || with_extent(in[i].shape(), 2, in[0].dim(2)) != in[0].shape()))
        fail("input {} has shape {}, but needs the query's [batch, positions, ...]", i, in[i].shape());
    }
    const Tensor query = for_each_value_head(heads_second(widened(in[0]), query_heads_));
    const Tensor key = for_each_value_head(heads_second(widened(in[1]), key_heads_));
    const Tensor value = heads_second(widened(in[2]), value_heads_);
    const Shape state_shape = {key.dim(0), value_heads_, key.dim(3), value.dim(3)};
    if (in.has(past)) require_same_shape(in[past].shape(), state_shape);
    Tensor state = in.has(past) ? widened(in[past]) : zeros(state_shape, query.dtype());
    const Tensor kept = in.has(decay) ? exp(heads_second(widened(in[decay]), value_heads_)) : Tensor();
    if (in.has(rate) && in[rate].dim(2) != 1 && in[rate].dim(2) != value_heads_)
      fail("a beta of shape {} does not fit {} heads", in[rate].shape(), value_heads_);
    const Tensor rates = in.has(rate) ? heads_second(widened(in[rate]), in[rate].dim(2)) : Tensor();

    const Shape output_shape = with_extent(query.shape(), 3, value.dim(3));
    const Shape readers = {key.dim(0), value_heads_, query.dim(1) / value_heads_, query.dim(3)};
    Tensors outputs = {zeros(with_extent(output_shape, 2, 0), query.dtype())};
    Tensors states = {slice(expand_dims(state, 1), 1, 0, 0)};
    for (std::int64_t time = 0; time < query.dim(2); ++time) {
      const auto row = [&](const Tensor& x) { return slice(x, 2, time, time + 1); };
      if (kept.defined()) state = broadcast_to(swap_axes(row(kept), 2, 3), state_shape) * state;
      const Tensor change =
          rates.defined() ? row(rates) * (row(value) - matmul(row(key), state)) : row(value);
      state += swap_axes(row(key), 2, 3) * change;
      outputs.push_back(
          reshape(matmul(reshape(row(query), readers), state), with_extent(output_shape, 2, 1)));
      if (gives_every_state_) states.push_back(expand_dims(state, 1));
    }
    const double scale = scale_ != 0 ? scale_ : 1 / std::sqrt(static_cast<double>(key.dim(3)));
    const DType state_dtype = in[in.has(past) ? past : 0].dtype();
    return {narrowed(packed_heads(concat(outputs, 2) * scale), in[0].dtype()), narrowed(state, state_dtype),
            narrowed(concat(states, 1), state_dtype)};
  }

 private:
  static constexpr std::size_t past = 3, decay = 4, rate = 5;

  Tensor for_each_value_head(const Tensor& x) const {
    if (x.dim(1) >= value_heads_) return x;
    return gather(x, floor_divide(arange(0, value_heads_), value_heads_ / x.dim(1)), 1);
  }

  std::int64_t query_heads_, key_heads_, value_heads_;
  double scale_;
  bool gives_every_state_;
};

Kernel build_linear_attention(NodeReader& node) { return LinearAttentionOp(node); }

Kernel build_causal_conv(NodeReader& node) {
  const std::int64_t dilation = node.opset() >= 29 ? node.integer("dilation", 1) : 1;
  check_count("the attribute 'dilation'", dilation);
  return
      [dilation, activates = node.choice("activation", {"none", "silu", "swish"}) != "none"](Arguments& in) {
        const Tensor& x = in[0];
        const Tensor& weights = in[1];
        if (x.rank() != 3 || weights.shape() != Shape{x.dim(1), 1, weights.dim(-1)} || weights.size() == 0)
          fail("an input of shape {} does not fit weights of shape {}", x.shape(), weights.shape());
        const Shape state_shape = with_extent(x.shape(), 2, checked_multiply(weights.dim(2) - 1, dilation));
        if (in.has(2)) require_same_shape(in[2].shape(), {x.dim(1)});
        if (in.has(3)) require_same_shape(in[3].shape(), state_shape);
        const Tensor samples = concat({in.has(3) ? in[3] : zeros(state_shape, x.dtype()), x}, 2);
        Tensor y = in.has(2) ? expand_dims(in[2], 1) : zeros({}, x.dtype());
        for (std::int64_t tap = 0; tap < weights.dim(2); ++tap) {
          const Tensor factors = reshape(slice(weights, 2, tap, tap + 1), {x.dim(1), 1});
          y = slice(samples, 2, tap * dilation, tap * dilation + x.dim(2)) * factors + y;
        }
        return Tensors{activates ? silu(y) : y, slice(samples, 2, x.dim(2), INT64_MAX)};
      };
}

}  // namespace

std::span<const OpSpec> stateful_ops() {
  static constexpr OpSpec table[] = {
      {"CausalConvWithState", "xx|xx", OpKind::composite, build_causal_conv, 2},
      {"LinearAttention", "xxx|xxx", OpKind::arithmetic, build_linear_attention, 3},
  };
  return table;
}

}  // namespace tape::detail::importer

// Attention, and the rotation of its queries and keys.
#include "tape/onnx/import/ops/heads.h"

namespace tape::detail::importer {
namespace {

class AttentionOp {
 public:
  explicit AttentionOp(NodeReader& node)
      : is_causal_(node.flag("is_causal")),
        query_heads_(node.integer("q_num_heads", 0)),
        shared_heads_(node.integer("kv_num_heads", 0)),
        cap_(node.real("softcap", 0)),
        stage_(node.integer("qk_matmul_output_mode", 0)),
        gives_scores_(node.wants_outputs_from(3)),
        needs_float64_(node.dtype("softmax_precision") == DType::float64),
        pads_single_key_(node.opset() >= 24) {
    if (const auto* scale = node.find<float>("scale")) scale_ = *scale;
    if (node.opset() < 24) node.refuse_inputs_from(lengths);
    if (node.opset() >= 25) {
      left_window_ = node.integer("left_window_size", -1);
      right_window_ = node.integer("right_window_size", -1);
    }
    if (std::min(left_window_, right_window_) < -1) fail("a window's size must be -1 or more");
    if (stage_ < 0 || stage_ > 3)
      fail("the attribute 'qk_matmul_output_mode' is {}, but must be 0 to 3", stage_);
    if (node.has_input(past_key) != node.has_input(past_value))
      fail("a past key and a past value go together");
    if (node.has_input(past_key) && node.has_input(lengths))
      fail("it cannot have both a past key and the lengths of a cache");
  }

  // The outputs are the result, the keys and values with their past, and the scores.
  Tensors operator()(const Arguments& in) const {
    const bool is_packed = in[0].rank() == 3;
    const Tensor query = heads_second(in[0], query_heads_);
    Tensor key = heads_second(in[1], shared_heads_);
    Tensor value = heads_second(in[2], shared_heads_);
    if (in.has(past_key)) {
      key = concat({in[past_key], key}, 2);
      value = concat({in[past_value], value}, 2);
    }
    const bool fits = key.dim(0) == query.dim(0) && key.dim(1) > 0 && query.dim(1) % key.dim(1) == 0 &&
                      key.dim(3) == query.dim(3) && with_extent(value.shape(), 3, key.dim(3)) == key.shape();
    if (!fits) fail("query {}, key {} and value {} do not fit", query.shape(), key.shape(), value.shape());
    require_same_dtype(spec_of(query), spec_of(key));
    require_float(query.dtype());
    require_float(value.dtype());

    const bool is_fused = cap_ <= 0 && !gives_scores_;
    const DType dtype = needs_float64_                               ? DType::float64
                        : is_fused && value.dtype() == query.dtype() ? query.dtype()
                                                                     : compute_dtype(query.dtype());
    const AttentionOptions options =
        options_for(in, with_extent(query.shape(), 3, key.dim(2)), dtype, is_fused);
    const auto at_precision = [&](const Tensor& x) { return narrowed(x, dtype); };
    const Tensors results =
        is_fused ? Tensors{attention(at_precision(query), at_precision(key), at_precision(value), options)}
                 : in_stages(at_precision(query), at_precision(key), at_precision(value), options);
    const Tensor y = narrowed(results[0], query.dtype());
    return {is_packed ? packed_heads(y) : y, key, value,
            gives_scores_ ? narrowed(results[1], query.dtype()) : zeros({})};
  }

 private:
  static constexpr std::size_t mask = 3, past_key = 4, past_value = 5, lengths = 6;
  static constexpr std::int64_t widest = INT64_MAX / 2;  // so that the ends of a window do not wrap

  // The keys that a short mask does not reach are hidden.
  Tensor whole_mask(Tensor given, const Shape& scores) const {
    const std::int64_t reached = given.rank() > 0 ? given.dim(-1) : scores[3];
    if (reached < scores[3] && (reached != 1 || pads_single_key_)) {
      Paddings widths(given.rank());
      widths.back().second = scores[3] - reached;
      given = pad(given, widths, given.dtype() == DType::boolean ? 0 : -unbounded);
    }
    if (!broadcasts_to(given.shape(), scores))
      fail("a mask of shape {} does not fit scores of shape {}", given.shape(), scores);
    return given;
  }

  AttentionOptions options_for(const Arguments& in, const Shape& scores, DType dtype, bool is_fused) const {
    AttentionOptions options{.scale = scale_};
    const auto allow_only = [&](const Tensor& allowed) {
      options.mask = options.mask.defined() ? options.mask & allowed : allowed;
    };
    if (in.has(mask) && in[mask].dtype() == DType::boolean) {
      options.mask = whole_mask(in[mask], scores);
    } else if (in.has(mask)) {
      options.bias = whole_mask(narrowed(in[mask], dtype), scores);
    }
    const std::int64_t past = in.has(past_key) ? in[past_key].dim(2) : 0;
    options.causal = is_causal_ && is_fused && !in.has(lengths);
    if (options.causal) options.causal_offset = past;

    const Tensor keys = arange(0, scores[3]);
    Tensor queries = expand_dims(arange(past, past + scores[2]), 1);  // their positions among the keys
    if (in.has(lengths)) {
      require_index(in[lengths].dtype());
      require_same_shape(in[lengths].shape(), {scores[0]});
      const Tensor valid = reshape(cast(in[lengths], DType::int64), {scores[0], 1, 1, 1});
      allow_only(keys < valid);
      queries = queries + (valid - scores[2]);
    }
    if (is_causal_ && !options.causal) allow_only(keys <= queries);
    if (left_window_ >= 0) allow_only(keys >= queries - std::min(left_window_, widest));
    if (right_window_ >= 0) allow_only(keys <= queries + std::min(right_window_, widest));
    return options;
  }

  // The result, and the scores at the stage that is asked for.
  Tensors in_stages(const Tensor& query, const Tensor& key, const Tensor& value,
                    const AttentionOptions& options) const {
    // The query heads of a group are stacked, so that shared keys and values are not repeated.
    const auto by_group = [&](const Tensor& x, const Tensor& shared) {
      const std::int64_t rows = x.dim(1) / shared.dim(1) * x.dim(2);
      return reshape(matmul(reshape(x, {x.dim(0), shared.dim(1), rows, x.dim(3)}), shared),
                     with_extent(x.shape(), 3, shared.dim(3)));
    };
    const double scale = scale_.value_or(1 / std::sqrt(static_cast<double>(query.dim(3))));
    const Tensor raw = by_group(query * scale, swap_axes(key, 2, 3));
    const Tensor capped = cap_ > 0 ? tanh(raw / cap_) * cap_ : raw;
    Tensor biased = options.bias.defined() ? capped + options.bias : capped;
    if (options.mask.defined()) biased = where(options.mask, biased, -unbounded);
    const Tensor weights = softmax(biased);
    return {by_group(weights, value), Tensors{raw, capped, biased, weights}[stage_]};
  }

  bool is_causal_;
  std::int64_t query_heads_, shared_heads_;
  double cap_;
  std::int64_t stage_;
  bool gives_scores_, needs_float64_;
  bool pads_single_key_;  // before opset 24, a mask for one key broadcasts to all
  std::optional<double> scale_;
  std::int64_t left_window_ = -1, right_window_ = -1;
};

Kernel build_attention(NodeReader& node) { return AttentionOp(node); }

Kernel build_rotary_embedding(NodeReader& node) {
  return [interleaved = node.flag("interleaved"), stated = node.integer("rotary_embedding_dim", 0),
          heads = node.integer("num_heads", 0)](Arguments& in) {
    const Tensor x = heads_second(in[0], in[0].rank() == 3 ? heads : 0);
    const std::int64_t rotated = stated != 0 ? stated : x.dim(3);
    if (rotated < 0 || rotated > x.dim(3) || rotated % 2 != 0)
      fail("{} of a head's {} features cannot be rotated in pairs", rotated, x.dim(3));
    const std::int64_t pairs = rotated / 2;
    const auto for_each_position = [&](const Tensor& cache) {
      const Tensor rows = in.has(3) ? gather(cache, in[3]) : cache;
      const Shape wanted = {x.dim(0), x.dim(2), pairs};
      if (rows.rank() == 0 || rows.dim(-1) != pairs || !broadcasts_to(rows.shape(), wanted))
        fail("its cosines or sines have shape {} for the positions, but need {}", rows.shape(), wanted);
      return expand_dims(broadcast_to(rows, wanted), 1);
    };
    const Tensor cosines = for_each_position(in[1]);
    const Tensor sines = for_each_position(in[2]);
    const Tensor first = interleaved ? slice(x, 3, 0, rotated, 2) : slice(x, 3, 0, pairs);
    const Tensor second = interleaved ? slice(x, 3, 1, rotated, 2) : slice(x, 3, pairs, rotated);
    Tensors parts = {cosines * first - sines * second, sines * first + cosines * second};
    if (interleaved) parts = {reshape(stack(parts, -1), with_extent(x.shape(), 3, rotated))};
    if (rotated < x.dim(3)) parts.push_back(slice(x, 3, rotated, INT64_MAX));
    const Tensor y = concat(parts, 3);
    return in[0].rank() == 3 ? packed_heads(y) : y;
  };
}

}  // namespace

std::span<const OpSpec> attention_ops() {
  static constexpr OpSpec table[] = {
      {"Attention", "xxx|xxxs", OpKind::arithmetic, build_attention, 4},
      {"RotaryEmbedding", "xff|s", OpKind::composite, build_rotary_embedding},
  };
  return table;
}

}  // namespace tape::detail::importer

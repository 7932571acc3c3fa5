// Reductions, scans and order.
#include "tape/onnx/import/op.h"

namespace tape::detail::importer {
namespace {

using Reducer = Tensor (*)(Operand, const Axes&, bool keep_dims);

Tensor sum_of_magnitudes(Operand x, const Axes& axes, bool keep) { return sum(abs(x), axes, keep); }
Tensor sum_of_squares(Operand x, const Axes& axes, bool keep) { return sum(square(x), axes, keep); }
Tensor log_of_sum(Operand x, const Axes& axes, bool keep) { return log(sum(x, axes, keep)); }

// For the reductions that the core has only on floats. An integer result is truncated.
template <Reducer reducer>
Tensor through_floats(Operand x, const Axes& axes, bool keep) {
  const DType dtype = tensor_of(x).dtype();
  require_number(dtype);
  return is_float(dtype) ? reducer(x, axes, keep) : cast(reducer(cast(x, DType::float64), axes, keep), dtype);
}

Kernel reduction_kernel(NodeReader& node, Reducer reducer, std::int64_t input_since) {
  const bool empty_is_none = node.opset() >= input_since && node.flag("noop_with_empty_axes");
  return [=, keep = node.flag("keepdims", true),
          listed = node.moved_list("axes", 1, input_since)](Arguments& in) {
    const Ints axes = listed(in).value_or(Ints());
    return reducer(in[0], axes.empty() && !empty_is_none ? Axes::all() : Axes(axes), keep);
  };
}

template <Reducer reducer, std::int64_t input_since = 18>
Kernel build_reduction(NodeReader& node) {
  return reduction_kernel(node, reducer, input_since);
}

// The extreme of nothing is the bound of the model's type, not that of the dtype which holds it.
template <Reducer reducer>
Kernel build_extreme(NodeReader& node) {
  Kernel reduce = build_reduction<reducer>(node);
  const NarrowType type = node.narrow_input(0);
  if (type == nullptr || is_float(type->dtype)) return reduce;
  return
      [reduce, type](Arguments& in) { return clip(reduce(in).tensors[0], type->lowest(), type->highest()); };
}

template <Tensor (*first_position)(Operand, Integer)>
Kernel build_position(NodeReader& node) {
  return [axis = node.integer("axis", 0), keep = node.flag("keepdims", true),
          last = node.flag("select_last_index")](Arguments& in) {
    const Tensor& x = in[0];
    const Tensor position =
        last ? x.dim(axis) - 1 - first_position(flip(x, axis), axis) : first_position(x, axis);
    return keep ? expand_dims(position, axis) : position;
  };
}

template <Tensor (*scan)(Operand, Integer), int neutral>
Kernel build_running(NodeReader& node) {
  return [exclusive = node.flag("exclusive"), backwards = node.flag("reverse")](Arguments& in) {
    const int axis = resolve_axis(in.integer(1), in[0].shape());
    Tensor x = backwards ? flip(in[0], axis) : in[0];
    if (exclusive && x.size() > 0) {
      Paddings shift(x.rank());
      shift[axis] = {1, -1};
      x = pad(x, shift, neutral);
    }
    return backwards ? flip(scan(x, axis), axis) : scan(x, axis);
  };
}

// Each round doubles the reach. One shift for the whole axis would lose the early, smaller prefixes.
Kernel build_log_cumsum_exp(NodeReader& node) {
  return [given = node.integer("axis", 0)](Arguments& in) {
    Tensor x = in.take(0);
    require_float(x.dtype());
    const int axis = resolve_axis(given, x.shape());
    for (std::int64_t reach = 1; x.size() > 0 && reach < x.dim(axis); reach *= 2) {
      const Tensor later = logaddexp(slice(x, axis, 0, -reach), slice(x, axis, reach, INT64_MAX));
      x = concat({slice(x, axis, 0, reach), later}, axis);
    }
    return x;
  };
}

// Of equal elements the first comes first. The result is sorted even if it need not be.
Kernel build_top_k(NodeReader& node) {
  node.flag("sorted");
  std::int64_t stated = 0;
  if (node.opset() < 10) {
    node.refuse_inputs_from(1);
    stated = node.required<std::int64_t>("k");
  } else {
    node.require_input(1);
  }
  return [stated, given = node.integer("axis", -1), largest = node.flag("largest", true)](Arguments& in) {
    const Tensor& x = in[0];
    const int axis = resolve_axis(given, x.shape());
    const std::int64_t k = in.has(1) ? in.integer(1) : stated;
    if (k < 0 || k > x.dim(axis))
      fail("k is {}, but axis {} of shape {} allows 0 to {}", k, axis, x.shape(), x.dim(axis));
    if (largest) {
      const TopK top = top_k(swap_axes(x, axis, -1), k);
      return Tensors{swap_axes(top.values, axis, -1), swap_axes(top.indices, axis, -1)};
    }
    const Tensor indices = slice(argsort(x, axis), axis, 0, k);
    return Tensors{take_along_axis(x, indices, axis), indices};
  };
}

}  // namespace

std::span<const OpSpec> reduction_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"ArgMax", "x", discrete, build_position<argmax>},
      {"ArgMin", "x", discrete, build_position<argmin>},
      {"CumProd", "xs", arithmetic, build_running<cumprod, 1>},
      {"CumSum", "xs", arithmetic, build_running<cumsum, 0>},
      {"LogCumSumExp", "x", composite, build_log_cumsum_exp},
      {"ReduceL1", "x|s", arithmetic, build_reduction<sum_of_magnitudes>},
      {"ReduceL2", "x|s", arithmetic, build_reduction<through_floats<norm>>},
      {"ReduceLogSum", "x|s", composite, build_reduction<through_floats<log_of_sum>>},
      {"ReduceLogSumExp", "x|s", arithmetic, build_reduction<through_floats<logsumexp>>},
      {"ReduceMax", "x|s", arithmetic, build_extreme<max>},
      {"ReduceMean", "x|s", arithmetic, build_reduction<through_floats<mean>>},
      {"ReduceMin", "x|s", arithmetic, build_extreme<min>},
      {"ReduceProd", "x|s", arithmetic, build_reduction<prod>},
      {"ReduceSum", "x|s", arithmetic, build_reduction<sum, 13>},
      {"ReduceSumSquare", "x|s", composite, build_reduction<sum_of_squares>},
      {"TopK", "x|s", selection, build_top_k, 2},
  };
  return table;
}

}  // namespace tape::detail::importer

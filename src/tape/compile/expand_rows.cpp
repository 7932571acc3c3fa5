// A row kernel works along the last axis, one row at a time. As maps and reductions, its work can run along
// any axis, share the exponentials with its gradient, and fuse with its neighbours.
#include <limits>

#include "tape/compile/node_maker.h"

namespace tape::detail {
namespace {

class RowExpander {
 public:
  explicit RowExpander(Dataflow& flow) : flow_(flow) {}

  bool run() {
    for (NodeId id = 0, end = flow_.size(); id < end; ++id) {
      if (flow_.nodes[id].role != Role::op) continue;
      maker_.work_for(id);
      const std::optional<RowOp> op = flow_.structure(id).row_op;
      // Before the expansions: they leave permutations of new nodes, whose uses are not counted yet.
      if (flow_.kind(id) == OpKind::permute && !rows_.empty()) turn_back(id);
      if (op == RowOp::logsumexp && is_worth_expanding(flow_.input(id, 0))) expand_logsumexp(id);
      if (op == RowOp::softmax && rows_.contains(flow_.input(id, 0))) expand_softmax(id);
    }
    return !rows_.empty();
  }

 private:
  using enum ElementOp;

  // All are laid out as the input was before `order` brought its axis to the end.
  struct Rows {
    Dims order;
    NodeId top, powers;
    // Powers of 1 are summed apart, so that they do not round the others away.
    NodeId ties, rivals;
  };

  // The kernel is better for long rows, unless they stay in the cache for a gradient that shares the work.
  bool is_worth_expanding(NodeId input) const {
    constexpr std::int64_t short_row = 12;
    const View& spec = flow_.spec(input);
    return flow_.is_fusable(input) &&
           (flow_.kind(input) == OpKind::permute || spec.shape[-1] <= short_row ||
            (flow_.uses[input] > 1 && spec.bytes() < thresholds.least_repeated_bytes));
  }

  const Rows& rows_of(NodeId input) {
    if (rows_.contains(input)) return rows_.at(input);
    const bool is_turned = flow_.kind(input) == OpKind::permute;
    const NodeId x = is_turned ? flow_.input(input, 0) : input;
    const DType dtype = flow_.spec(x).dtype;
    Rows rows{is_turned ? flow_.structure(input).dims : Dims(), no_node, no_node, no_node, no_node};
    const int axis = is_turned ? static_cast<int>(rows.order.back()) : flow_.spec(x).rank() - 1;
    const double lowest = dtype == DType::float32 ? std::numeric_limits<float>::lowest()
                                                  : std::numeric_limits<double>::lowest();
    rows.top = maker_.reduced(Reduction::maximum, x, axis);
    const NodeId shift = maker_.map(maximum, {rows.top, maker_.number(lowest, dtype)});
    rows.powers = maker_.map(exp, {maker_.map(subtract, {x, shift})});
    const NodeId ones = maker_.map(floor, {rows.powers});
    rows.ties = maker_.reduced(Reduction::sum, ones, axis);
    rows.rivals = maker_.reduced(Reduction::sum, maker_.map(subtract, {rows.powers, ones}), axis);
    return rows_[input] = rows;
  }

  void expand_logsumexp(NodeId id) {
    const Rows& rows = rows_of(flow_.input(id, 0));
    const TensorSpec spec = flow_.spec(id);
    const NodeId excess =
        maker_.map(add, {rows.rivals, maker_.map(subtract, {rows.ties, maker_.number(1, spec.dtype)})});
    const NodeId finite = maker_.map(add, {rows.top, maker_.map(log1p, {excess})});
    const NodeId infinity = maker_.number(std::numeric_limits<double>::infinity(), spec.dtype);
    const NodeId result = maker_.map(where, {maker_.map(equal, {rows.top, infinity}), rows.top, finite});
    maker_.become(id, maker_.reshaped(maker_.permuted(result, rows.order), spec.shape));
  }

  // Only a row that is all -inf has a total below 1, and its powers are 0.
  void expand_softmax(NodeId id) {
    const Rows& rows = rows_of(flow_.input(id, 0));
    const NodeId one = maker_.number(1, flow_.spec(id).dtype);
    const NodeId total = maker_.map(maximum, {maker_.map(add, {rows.ties, rows.rivals}), one});
    maker_.become(id, maker_.permuted(maker_.map(multiply, {rows.powers, maker_.map(divide, {one, total})}),
                                      rows.order));
  }

  // A map between a permutation and its inverse, as a gradient's product with such a softmax is, needs
  // neither.
  void turn_back(NodeId id) {
    const NodeId turned = flow_.input(id, 0);
    if (flow_.kind(turned) != OpKind::map || flow_.uses[turned] != 1) return;
    const Dims order = flow_.structure(id).dims;
    const auto is_undone = [&](NodeId input) {
      return flow_.kind(input) == OpKind::permute &&
             flow_.structure(input).dims == inverse_permutation(order);
    };
    const auto is_small = [&](NodeId input) { return flow_.spec(input).size < flow_.spec(id).size; };
    SmallVector<NodeId, 3> from(flow_.inputs(turned).data(),
                                flow_.inputs(turned).data() + flow_.inputs(turned).size());
    if (!std::ranges::all_of(from, [&](NodeId input) { return is_undone(input) || is_small(input); })) return;
    for (NodeId& input : from)
      input = is_undone(input) ? flow_.input(input, 0) : maker_.permuted_at_rank(input, order);
    flow_.replace(id, flow_.nodes[turned].index, flow_.spec(id), span_of(from));
  }

  Dataflow& flow_;
  NodeMaker maker_{flow_};
  std::unordered_map<NodeId, Rows> rows_;  // by the input of a logsumexp
};

}  // namespace

bool expand_rows(Dataflow& flow) { return RowExpander(flow).run(); }

}  // namespace tape::detail

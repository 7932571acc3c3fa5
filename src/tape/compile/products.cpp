// The passes over products of matrices.
#include <map>
#include <optional>

#include "tape/compile/node_maker.h"
#include "tape/core/thresholds.h"

namespace tape::detail {
namespace {

bool is_private_product(const Dataflow& flow, NodeId id) {
  return flow.is_plain_product(id) && flow.uses[id] == 1;
}

// Copying its factors side by side costs less than the pass that adds its result.
bool is_shallow_product(const Dataflow& flow, NodeId id) {
  if (!is_private_product(flow, id)) return false;
  const std::int64_t depth = flow.spec(flow.input(id, 0)).shape[1];
  const Shape& shape = flow.spec(id).shape;
  return 2 * depth <= thresholds.merged_product_depth &&
         depth * (shape[0] + shape[1]) <= 2 * flow.spec(id).size;
}

struct ProductSum {
  NodeId rest = no_node;
  std::vector<NodeId> products{};
  std::int64_t depth = 0;
};

// The factors on one side, joined along the axis that is summed. Transposed ones are joined as they lie.
NodeId join_factors(Dataflow& flow, const std::vector<NodeId>& products, int side, std::int64_t depth) {
  std::vector<NodeId> factors;
  factors.reserve(products.size());
  for (const NodeId product : products) factors.push_back(flow.input(product, side));
  const NodeId first = factors[0];
  const int axis = 1 - side;
  const TensorSpec joined = flow.spec(first).with(with_extent(flow.spec(first).shape, axis, depth));
  const auto join = [&](int along, const TensorSpec& spec) {
    return flow.add_op(flow.add_operation("concat", {.kind = OpKind::join, .axis = along}), spec, products[0],
                       factors);
  };
  if (!std::ranges::all_of(factors, [&](NodeId id) { return flow.kind(id) == OpKind::permute; }))
    return join(axis, joined);
  for (NodeId& factor : factors) factor = flow.input(factor, 0);
  const NodeId as_stored = join(side, joined.with(Shape{joined.shape[1], joined.shape[0]}));
  return flow.add_op(flow.nodes[first].index, joined, first, {&as_stored, 1});
}

void merge(Dataflow& flow, NodeId id, const ProductSum& sum) {
  const TensorSpec spec = flow.spec(id);
  const NodeId like = sum.products[0];
  const std::array factors = {join_factors(flow, sum.products, 0, sum.depth),
                              join_factors(flow, sum.products, 1, sum.depth)};
  if (sum.rest == no_node) return flow.replace(id, flow.nodes[like].index, spec, factors);
  const std::array terms = {sum.rest, flow.add_op(flow.nodes[like].index, spec, like, factors)};
  flow.replace(id, flow.nodes[id].index, spec, terms);
}

bool can_be_addend(const Dataflow& flow, NodeId id, NodeId product) {
  const View& spec = flow.spec(id);
  return spec.dtype == flow.spec(product).dtype && spec.rank() > 0 &&
         spec.shape[-1] == flow.spec(product).shape[1];
}

}  // namespace

bool narrow_products(Dataflow& flow) {
  std::map<std::pair<NodeId, std::uint32_t>, NodeId> narrowed;  // by the factor and the slice's operation
  for (NodeId id = 0, end = flow.size(); id < end; ++id) {
    if (flow.kind(id) != OpKind::slice || !is_private_product(flow, flow.input(id, 0))) continue;
    const auto& cuts = flow.structure(id).cuts;
    if (cuts.size() != 1 || cuts[0].step != 1 || cuts[0].drops_axis || cuts[0].count == 0) continue;
    const NodeId product = flow.input(id, 0);
    const int side = cuts[0].axis;
    std::array factors = {flow.input(product, 0), flow.input(product, 1)};
    const auto [known, is_new] = narrowed.try_emplace({factors[side], flow.nodes[id].index});
    if (is_new) {
      const View& whole = flow.spec(factors[side]);
      known->second =
          flow.add_op(flow.nodes[id].index, whole.with(with_extent(whole.shape, side, cuts[0].count)), id,
                      {&factors[side], 1});
    }
    factors[side] = known->second;
    flow.nodes[id].site = flow.nodes[product].site;
    flow.replace(id, flow.nodes[product].index, flow.spec(id), factors);
  }
  return !narrowed.empty();
}

bool merge_products(Dataflow& flow) {
  std::map<NodeId, ProductSum> sums;  // by their last addition
  for (NodeId id = 0; id < flow.size(); ++id) {
    if (!flow.is_map(id, ElementOp::add)) continue;
    NodeId before = flow.input(id, 0);
    NodeId term = flow.input(id, 1);
    if (!is_shallow_product(flow, term)) std::swap(before, term);
    const std::uint32_t spec = flow.nodes[id].spec;
    if (!is_shallow_product(flow, term) || flow.nodes[before].spec != spec || flow.nodes[term].spec != spec)
      continue;
    ProductSum sum;
    const auto take = [&](NodeId product) {
      sum.products.push_back(product);
      sum.depth += flow.spec(flow.input(product, 0)).shape[1];
    };
    const auto rounds_alike = [&](NodeId product) {
      return flow.structure(product).precision == flow.structure(term).precision;
    };
    const auto open = sums.find(before);
    if (open != sums.end() && flow.uses[before] == 1 && rounds_alike(open->second.products[0]) &&
        open->second.depth < thresholds.merged_product_depth) {
      sum = std::move(sums.extract(open).mapped());
    } else if (is_shallow_product(flow, before) && rounds_alike(before)) {
      take(before);
    } else {
      sum.rest = before;
    }
    take(term);
    sums.emplace(id, std::move(sum));
  }
  std::erase_if(sums, [](const auto& entry) { return entry.second.products.size() < 2; });
  for (const auto& [id, sum] : sums) merge(flow, id, sum);
  return !sums.empty();
}

bool spread_outer_products(Dataflow& flow) {
  NodeMaker maker(flow);
  const NodeId end = flow.size();
  for (NodeId id = 0; id < end; ++id) {
    if (flow.kind(id) != OpKind::product || !flow.is_fusable(id) || flow.fits_registers(id)) continue;
    const NodeId left = flow.input(id, 0);
    const View& spec = flow.spec(id);
    if (flow.spec(left).shape[-1] != 1 || spec.dtype < DType::float32 ||
        flow.spec(left).dtype != spec.dtype || flow.spec(flow.input(id, 1)).dtype != spec.dtype)
      continue;
    // A batch of small results would spend its time on laying out the factors.
    if (spec.rank() > 2 && spec.shape[-1] > 1 && spec.shape[-2] > 1) continue;
    maker.work_for(id);
    maker.become(id, maker.map(ElementOp::multiply, {left, flow.input(id, 1)}));
  }
  return flow.size() > end;
}

bool extend_products(Dataflow& flow) {
  bool changed = false;
  std::optional<std::uint32_t> rectified;
  for (NodeId id = 0; id < flow.size(); ++id) {
    const bool is_relu = flow.is_map(id, ElementOp::relu);
    if (!is_relu && !flow.is_map(id, ElementOp::add)) continue;
    // Of two products, the later one takes the other as its addend.
    NodeId product = no_node;
    for (const NodeId input : flow.inputs(id)) {
      const bool fits = is_private_product(flow, input) && !flow.is_large_product(input) &&
                        flow.nodes[input].spec == flow.nodes[id].spec && !flow.structure(input).rectifies &&
                        (is_relu || flow.inputs(input).size() == 2);
      if (fits && (product == no_node || input > product)) product = input;
    }
    if (product == no_node) continue;
    SmallVector<NodeId, 3> from(flow.inputs(product).data(),
                                flow.inputs(product).data() + flow.inputs(product).size());
    if (!is_relu) {
      from.push_back(flow.input(id, flow.input(id, 0) == product ? 1 : 0));
      if (!can_be_addend(flow, from.back(), product)) continue;
    } else if (!rectified) {
      rectified = flow.add_operation("matmul", {.kind = OpKind::product, .rectifies = true});
    }
    flow.nodes[id].site = flow.nodes[product].site;
    flow.replace(id, is_relu ? *rectified : flow.nodes[product].index, flow.spec(id), span_of(from));
    changed = true;
  }
  return changed;
}

}  // namespace tape::detail

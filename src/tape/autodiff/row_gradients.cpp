#include "tape/autodiff/row_gradients.h"

#include <unordered_map>
#include <unordered_set>

#include "ops/support.h"
#include "tape/autodiff/packed_values.h"

namespace tape::detail {
namespace {

// Its indices are its second input.
bool gathers_rows_of_source(Entry& entry) {
  if (entry.input_count != 2 || entry.type->rule_class != RuleClass::linear ||
      entry.type->structure == nullptr)
    return false;
  const Slot* table = entry.inputs()[0].slot;
  if (table == nullptr || !table->is_source) return false;
  const Structure structure = entry.type->structure(entry.attributes());
  if (structure.kind != OpKind::gather || structure.indexing.axis != 0) return false;
  if (entry.packed != 0) unpack_values(entry);
  return structure.indexing.kind == Indexing::Kind::slices ||
         (structure.indexing.kind == Indexing::Kind::coordinates && entry.inputs()[1].saved.dim(-1) == 1);
}

Tensor joined_rows(const Tensors& parts) { return parts.size() == 1 ? parts[0] : concat(parts, 0); }

}  // namespace

RowLookups::RowLookups(BackpropPlan& plan, const Slots& sources, std::span<const std::int64_t> row_limits) {
  find_tables(plan, sources, row_limits);
  if (tables_.empty()) return;
  std::unordered_set<const Entry*> gathers;
  for (const Table& table : tables_) gathers.insert(table.gathers.begin(), table.gathers.end());
  std::stable_partition(plan.reached.begin() + plan.unwanted, plan.reached.end(),
                        [&](const Entry* entry) { return gathers.contains(entry); });
  plan.unwanted += gathers.size();
}

void RowLookups::find_tables(const BackpropPlan& plan, const Slots& sources,
                             std::span<const std::int64_t> row_limits) {
  if (std::ranges::none_of(plan.entries(), [](Entry* entry) { return gathers_rows_of_source(*entry); }))
    return;
  std::unordered_map<const Slot*, std::size_t> positions;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (sources[i] == nullptr || row_limits[i] == 0) continue;
    positions.emplace(sources[i], tables_.size());
    tables_.push_back({.source = i,
                       .slot = sources[i],
                       .has_other_uses = std::ranges::count(plan.targets, sources[i]) > 0});
  }
  for (Entry* entry : plan.entries()) {
    for (const Edge& edge : entry->inputs()) {
      if (edge.slot == nullptr || !edge.slot->is_source || !positions.contains(edge.slot)) continue;
      Table& table = tables_[positions.at(edge.slot)];
      table.has_other_uses = table.has_other_uses || !gathers_rows_of_source(*entry);
      if (table.has_other_uses) continue;
      table.gathers.push_back(entry);
      table.rows.push_back(entry->inputs()[1].saved);
      table.row_count += table.rows.back().size();
    }
  }
  std::erase_if(tables_, [&](const Table& table) {
    return table.has_other_uses || table.gathers.empty() || table.row_count >= row_limits[table.source];
  });
}

bool RowLookups::answers(std::size_t source) const {
  return std::ranges::binary_search(tables_, source, {}, &Table::source);
}

std::vector<RowGradient> RowLookups::gradients() const {
  std::vector<RowGradient> gradients;
  for (const Table& table : tables_) {
    Tensors rows, values;
    for (std::size_t i = 0; i < table.gathers.size(); ++i) {
      Slot& result = table.gathers[i]->outputs()[0];
      const std::int64_t count = table.rows[i].size();
      const Tensor gradient =
          result.derivative.defined() ? std::move(result.derivative) : constant(0, result.spec);
      rows.push_back(reshape(narrowed(table.rows[i], DType::int64), {count}));
      values.push_back(reshape(widened(gradient), with_extent(table.slot->spec.shape, 0, count)));
    }
    gradients.push_back({table.source, joined_rows(rows), joined_rows(values)});
  }
  return gradients;
}

}  // namespace tape::detail

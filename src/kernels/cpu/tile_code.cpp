#include "kernels/cpu/tile_code.h"

#include "kernels/common/element_ops.h"
#include "kernels/cpu/strided.h"

namespace tape::detail::cpu {
namespace {

class TileCoder {
 public:
  TileCoder(const LoopNest& nest, const LoopTiles& tiles, std::int64_t slot_bytes, TileCode& code)
      : nest_(nest), tiles_(tiles), slot_bytes_(slot_bytes), code_(code), facts_(nest.values.size()) {
    code.slots.resize(nest.values.size());
    for (std::uint32_t i = 0; i < facts_.size(); ++i) {
      facts_[i].last_use = i;
      for (const std::uint32_t input : inputs_of(i)) {
        ++facts_[input].uses;
        facts_[input].last_use = i;
      }
    }
    for (std::uint32_t i = 0; i < nest.stores.size(); ++i) facts_[nest.stores[i].value].stores.push_back(i);
    for (std::uint32_t i = 0; i < nest.totals.size(); ++i) facts_[nest.totals[i].value].totals.push_back(i);
  }

  void write_code() {
    find_chains();
    for (std::uint32_t first = 0, last = 0; first < facts_.size(); first = last) {
      last = std::max(facts_[first].chain_end, first + 1);
      for (std::uint32_t i = first; i < last; ++i) {
        if (is_load(i)) load(i);
      }
      if (facts_[first].chain_end != 0) {
        chain(first, last);
      } else if (!is_load(first)) {
        compute(first);
      }
      for (std::uint32_t i = first; i < last; ++i) {
        if (!is_load(i)) pass_on(i);
      }
      for (std::uint32_t i = first; i < last; ++i) {
        for (const std::uint32_t input : inputs_of(i)) free_if_spent(input, last);
        free_if_spent(i, last);
      }
    }
  }

 private:
  using Action = TileCode::Action;
  using Form = ChainStep::Form;
  using Kind = LoopNest::Value::Kind;

  struct Facts {
    std::uint32_t uses = 0, uses_in_chains = 0, last_use = 0;
    std::uint32_t chain_end = 0;  // if a chain starts here
    SmallVector<std::uint32_t, 1> stores, totals;
    std::optional<std::int64_t> row_step;  // if it lies in an operand with gaps
    bool holds_slot = false, is_one_block = false;
  };

  struct Link {
    Form form;
    std::uint32_t operand;
    ElementOp op;
  };

  bool is_load(std::uint32_t i) const { return nest_.values[i].kind == Kind::load; }
  std::uint8_t bytes_of(std::uint32_t i) const {
    return static_cast<std::uint8_t>(size_of(nest_.values[i].dtype));
  }
  std::span<const std::uint32_t> inputs_of(std::uint32_t i) const {
    return std::span(nest_.values[i].inputs).first(nest_.values[i].arity());
  }

  bool can_be_chained(std::uint32_t i, DType dtype) const {
    const LoopNest::Value& value = nest_.values[i];
    return value.kind == Kind::map && value.dtype == dtype && is_float(dtype) && is_inlined(value.element) &&
           traits_of(value.element).arity <= 2;
  }

  void find_chains() {
    if (tiles_.columns().tile * tiles_.rows().tile * 8 < longest_chain_block) return;
    for (std::uint32_t first = 0; first < facts_.size(); ++first) {
      const DType dtype = nest_.values[first].dtype;
      if (!can_be_chained(first, dtype)) continue;
      std::uint32_t end = first + 1;
      for (std::uint32_t i = end; i < facts_.size() && (is_load(i) || can_be_chained(i, dtype)); ++i)
        end = is_load(i) ? end : i + 1;
      facts_[first].chain_end = end;
      for (; first < end; ++first) {
        for (const std::uint32_t input : inputs_of(first)) ++facts_[input].uses_in_chains;
      }
      --first;
    }
  }

  std::int64_t new_slot(std::int64_t bytes) {
    return std::exchange(code_.scratch_bytes, code_.scratch_bytes + bytes);
  }
  void take_slot(std::uint32_t i) {
    if (free_slots_.empty()) free_slots_.push_back(new_slot(slot_bytes_));
    code_.slots[i] = free_slots_.back();
    free_slots_.pop_back();
    facts_[i].holds_slot = true;
  }
  void free_if_spent(std::uint32_t i, std::uint32_t done) {
    if (facts_[i].last_use < done && std::exchange(facts_[i].holds_slot, false))
      free_slots_.push_back(code_.slots[i]);
  }

  bool has_gapped_rows(std::uint32_t operand, std::uint32_t i) const {
    return !tiles_.is_flat(operand, bytes_of(i)) && tiles_.has_chain_rows(operand, bytes_of(i));
  }
  bool is_only_for_chains(std::uint32_t i) const {
    return facts_[i].uses == facts_[i].uses_in_chains && facts_[i].totals.empty();
  }

  void load(std::uint32_t i) {
    Facts& facts = facts_[i];
    const bool takes_any_layout = is_only_for_chains(i) && facts.stores.empty();
    Action action{Action::Kind::locate, bytes_of(i), i, nest_.values[i].inputs[0]};
    if (tiles_.is_uniform(action.index) && takes_any_layout) {
      action.kind = Action::Kind::repeat;
      facts.is_one_block = true;
      code_.slots[i] = new_slot(longest_chain_block);
    } else if (!tiles_.is_flat(action.index, action.element_bytes) && tiles_.repeats(action.index)) {
      action.kind = Action::Kind::pack_once;
      code_.slots[i] = new_slot(slot_bytes_);
    } else if (takes_any_layout && has_gapped_rows(action.index, i)) {
      facts.row_step = tiles_.rows().steps[action.index];
    } else if (!tiles_.is_flat(action.index, action.element_bytes)) {
      action.kind = Action::Kind::pack;
      take_slot(i);
    }
    code_.actions.push_back(action);
    pass_on(i);
  }

  std::uint32_t operand_of_store(std::uint32_t store) const {
    return static_cast<std::uint32_t>(nest_.loads.size()) + store;
  }

  // A value is computed straight into one of its stores, where it can be.
  void give_memory(std::uint32_t i) {
    SmallVector<std::uint32_t, 1>& stores = facts_[i].stores;
    for (std::size_t j = 0; j < stores.size(); ++j) {
      if (!tiles_.is_flat(operand_of_store(stores[j]), bytes_of(i))) continue;
      if (Stores::streams(nest_.stores[stores[j]].to.view)) {
        code_.streams = true;
        continue;
      }
      code_.actions.push_back({Action::Kind::locate, bytes_of(i), i, operand_of_store(stores[j])});
      return stores.erase_at(j);
    }
    take_slot(i);
  }

  // A chain's value may be a single block, or lie in a store with gaps.
  void give_memory_in_chain(std::uint32_t i, std::uint32_t end, std::size_t& blocks) {
    Facts& facts = facts_[i];
    if (facts.last_use < end && facts.stores.empty() && facts.totals.empty()) {
      if (blocks == block_slots_.size()) block_slots_.push_back(new_slot(longest_chain_block));
      code_.slots[i] = block_slots_[blocks++];
      facts.is_one_block = true;
    } else if (is_only_for_chains(i) && facts.stores.size() == 1 &&
               has_gapped_rows(operand_of_store(facts.stores[0]), i)) {
      const std::uint32_t operand = operand_of_store(facts.stores[0]);
      code_.actions.push_back({Action::Kind::locate, bytes_of(i), i, operand});
      facts.row_step = tiles_.rows().steps[operand];
      facts.stores.erase_at(0);
    } else {
      give_memory(i);
    }
  }

  void pass_on(std::uint32_t i) {
    for (const std::uint32_t store : facts_[i].stores)
      code_.actions.push_back({Action::Kind::store, bytes_of(i), i, operand_of_store(store)});
    for (const std::uint32_t total : facts_[i].totals)
      code_.actions.push_back({Action::Kind::total, bytes_of(i), i, total});
  }

  void compute(std::uint32_t i) {
    const LoopNest::Value& value = nest_.values[i];
    const DType from = nest_.values[inputs_of(i).back()].dtype;
    give_memory(i);
    const ElementLoop loop = value.kind == Kind::convert ? simd().convert_loop(from, value.dtype)
                                                         : host_element_loop(value.element, from);
    code_.actions.push_back({.kind = Action::Kind::loop, .value = i, .loop = loop, .inputs = value.inputs});
  }

  // Of the first link, and of as many after it as one handler can do.
  static Handler handler_for(std::span<const Link> links, ChainWalk walk, DType dtype) {
    const bool loads = links[0].form == Form::load;
    const Link& main = links[loads ? 1 : 0];
    if (main.form == Form::running_first || main.form == Form::running_second) {
      const bool stores = links[loads ? 2 : 1].form == Form::store;
      if (const Handler joined = simd().chain_step(walk, {main.form, main.op, loads, stores}, dtype))
        return joined;
    }
    return simd().chain_step(walk, {links[0].form, links[0].op}, dtype);
  }

  void add_chain(const std::vector<Link>& links, std::uint32_t first) {
    const DType dtype = nest_.values[first].dtype;
    const bool has_gaps = std::ranges::any_of(
        links, [&](const Link& link) { return facts_[link.operand].row_step.has_value(); });
    const ChainWalk walk = has_gaps ? ChainWalk::by_rows : ChainWalk::flat;
    const std::int64_t row_bytes = tiles_.columns().tile * bytes_of(first);
    code_.overlaps = code_.overlaps || (has_gaps && row_bytes % longest_chain_row != 0);
    code_.actions.push_back({.kind = has_gaps ? Action::Kind::chain_by_rows : Action::Kind::chain,
                             .element_bytes = bytes_of(first),
                             .index = static_cast<std::uint32_t>(code_.steps.size()),
                             .chain = simd().chain_loop(walk, dtype)});
    for (std::size_t i = 0; i < links.size(); ++i) {
      const auto [form, operand, op] = links[i];
      const Facts& facts = facts_[operand];
      code_.steps.push_back({handler_for(std::span(links).subspan(i), walk, dtype), operand,
                             facts.is_one_block ? 0 : -1,
                             facts.is_one_block ? longest_chain_row : facts.row_step.value_or(row_bytes)});
      code_.links.push_back({form, host_element_loop(op, dtype)});
    }
  }

  // Whether the next op of the chain, which has it in registers, is all that reads it.
  bool stays_in_registers(std::uint32_t i, std::uint32_t end) const {
    std::uint32_t next = i + 1;
    while (next < end && is_load(next)) ++next;
    const Facts& facts = facts_[i];
    return next < end && facts.uses == 1 && facts.last_use == next && facts.stores.empty() &&
           facts.totals.empty();
  }

  void chain(std::uint32_t first, std::uint32_t end) {
    std::vector<Link> links;
    const auto link = [&](Form form, std::uint32_t operand, ElementOp op = {}) {
      links.push_back({form, operand, op});
    };
    std::size_t blocks = 0;
    std::uint32_t running = end;
    for (std::uint32_t i = first; i < end; ++i) {
      if (is_load(i)) continue;
      const std::span<const std::uint32_t> inputs = inputs_of(i);
      if (inputs.front() != running && inputs.back() != running) link(Form::load, running = inputs.front());
      if (inputs.front() == running) {
        link(Form::running_first, inputs.back(), nest_.values[i].element);
      } else {
        link(Form::running_second, inputs.front(), nest_.values[i].element);
      }
      running = i;
      if (stays_in_registers(i, end)) continue;
      give_memory_in_chain(i, end, blocks);
      link(Form::store, i);
    }
    link(Form::stop, first);
    add_chain(links, first);
  }

  const LoopNest& nest_;
  const LoopTiles& tiles_;
  std::int64_t slot_bytes_;
  TileCode& code_;
  std::vector<Facts> facts_;
  std::vector<std::int64_t> free_slots_, block_slots_;
};

}  // namespace

TileCode::TileCode(const LoopNest& nest, const LoopTiles& tiles, std::int64_t slot_bytes) {
  TileCoder(nest, tiles, slot_bytes, *this).write_code();
}

}  // namespace tape::detail::cpu

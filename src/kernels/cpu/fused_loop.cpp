// Runs a LoopNest: each thread takes a range of its tasks through the code for one tile.
#include "kernels/common/element_ops.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"
#include "kernels/cpu/tile_code.h"
#include "kernels/cpu/tile_totals.h"

namespace tape::detail {
namespace cpu {
namespace {

std::int64_t widest_element(const LoopNest& nest) {
  std::int64_t bytes = 4;
  for (const LoopNest::Value& value : nest.values) bytes = std::max(bytes, size_of(value.dtype));
  return bytes;
}

std::int64_t in_whole_lines(std::int64_t bytes) { return divide_up(bytes, block_alignment) * std::int64_t{block_alignment}; }

// A nest of few values has room in the cache for larger tiles.
std::int64_t tile_elements_for(const LoopNest& nest) {
  const std::int64_t growth = nest.values.size() <= 4 ? 4 : nest.values.size() <= 10 ? 2 : 1;
  return growth * thresholds.fused_tile_bytes / widest_element(nest);
}

// As parallel_for() counts it.
std::int64_t work_of(const LoopNest& nest) {
  // In thirds of an element copied, which is what a light op costs when it has a pass of its own.
  std::size_t cost = nest.loads.size() + nest.stores.size() + 2 * nest.totals.size();
  for (const LoopNest::Value& value : nest.values) {
    if (value.kind == LoopNest::Value::Kind::map) cost += traits_of(value.element).cost == ElementTraits::Cost::heavy ? 10 : 1;
  }
  return static_cast<std::int64_t>(std::min(static_cast<double>(element_count(nest.shape)) * static_cast<double>(cost) / 3, 0x1p62));
}

// All that does not depend on where the operands are.
struct LoopPlan {
  explicit LoopPlan(const LoopNest& nest)
      : tiles(nest, tile_elements_for(nest)),
        tile_elements(tiles.columns().tile * tiles.rows().tile),
        code(nest, tiles, in_whole_lines(tile_elements * widest_element(nest))),
        work(work_of(nest)) {
    for (const LoopNest::Total& total : nest.totals)
      totals.emplace_back(total, nest.values[total.value].dtype, reduced_count(nest.shape, nest.reduced), tiles);
  }

  LoopTiles tiles;
  std::int64_t tile_elements;
  TileCode code;
  std::vector<TileTotal> totals;
  std::int64_t work;
};

class LoopKernel final : public Kernel {
 public:
  LoopKernel(const LoopNest& nest, const LoopKernel* alike)
      : plan_(alike != nullptr ? alike->plan_ : std::make_shared<LoopPlan>(nest)) {
    operands_.reserve(nest.loads.size() + nest.stores.size() + nest.totals.size());
    for (const BufferView& load : nest.loads) operands_.push_back(load);
    for (const LoopNest::Store& store : nest.stores) operands_.push_back(store.to);
    for (const LoopNest::Total& total : nest.totals) operands_.push_back(total.to);
  }

  void run(BufferTable buffers) const override {
    const LoopPlan& plan = *plan_;
    const std::int64_t partials_of_total = plan.totals.empty() ? 0 : plan.tiles.chunks() * plan.totals[0].size();
    const Scratch<double> partials(partials_of_total * std::ssize(plan.totals));
    parallel_for(plan.tiles.task_count(), plan.work, [&](std::int64_t first, std::int64_t last) {
      Runner(*this, buffers).run_tasks(first, last, partials.data());
    });
    for (std::size_t i = 0; i < plan.totals.size(); ++i) {
      const BufferAddress& to = operands_[operands_.size() - plan.totals.size() + i];
      plan.totals[i].finish(partials.data() + i * partials_of_total, plan.tiles.chunks(), to.address(buffers));
    }
  }

 private:
  using Action = TileCode::Action;

  class Runner {
   public:
    Runner(const LoopKernel& kernel, BufferTable buffers)
        : kernel_(kernel),
          tiles_(kernel.plan_->tiles),
          code_(kernel.plan_->code),
          totals_(kernel.plan_->totals),
          buffers_(buffers),
          sum_bytes_(totals_.empty() ? 0 : in_whole_lines(kernel.plan_->tile_elements * 8)),
          scratch_(code_.scratch_bytes + sum_bytes_ * (std::ssize(totals_) + 1) +
                   std::ssize(code_.slots) * std::int64_t{sizeof(std::byte*) + sizeof(Packed)}),
          stores_(code_.streams) {
      sums_ = scratch_.data() + code_.scratch_bytes;
      values_ = reinterpret_cast<std::byte**>(sums_ + sum_bytes_ * (std::ssize(totals_) + 1));
      packed_ = reinterpret_cast<Packed*>(values_ + code_.slots.size());
      for (std::size_t i = 0; i < code_.slots.size(); ++i) {
        values_[i] = scratch_.data() + code_.slots[i];
        packed_[i].from = nullptr;
      }
    }

    void run_tasks(std::int64_t first, std::int64_t last, double* partials) {
      tiles_.seek(first == 0 ? 0 : tiles_.first_tile_of(first), position_);
      for (std::int64_t chunk = first == 0 ? 0 : first % tiles_.chunks(); first < last; ++first) {
        const std::int64_t total_offset = totals_.empty() ? 0 : tiles_.total_offset_at(position_);
        for (std::int64_t tile = 0, count = tiles_.tiles_in_chunk(chunk); tile < count; ++tile) {
          rows_ = tiles_.rows_at(position_);
          columns_ = tiles_.columns_at(position_);
          for (const Action& action : code_.actions) act(action, tile == 0);
          tiles_.advance(position_);
        }
        for (std::size_t i = 0; i < totals_.size(); ++i) {
          const TileTotal& total = totals_[i];
          const std::int64_t block = static_cast<std::int64_t>(i) * tiles_.chunks() + chunk;
          total.put(sums(i + 1), rows_, columns_, partials + block * total.size() + total_offset);
        }
        if (++chunk == tiles_.chunks()) chunk = 0;
      }
    }

   private:
    struct Packed {
      const std::byte* from;
      std::int64_t rows, columns;
    };

    double* sums(std::size_t i) const { return reinterpret_cast<double*>(sums_ + static_cast<std::int64_t>(i) * sum_bytes_); }
    std::byte* address_of(std::size_t operand) const {
      return kernel_.operands_[operand].address(buffers_) + tiles_.offset_at(position_, operand);
    }
    Block tile_of(const Action& action) const {
      return {address_of(action.index), tiles_.rows().steps[action.index], tiles_.columns().steps[action.index]};
    }
    Block slot_of(const Action& action) const {
      return {values_[action.value], columns_ * action.element_bytes, action.element_bytes};
    }

    [[gnu::always_inline]] void act(const Action& action, bool starts_task) {
      switch (action.kind) {
        case Action::Kind::locate: values_[action.value] = address_of(action.index); break;
        case Action::Kind::pack: copy_block(tile_of(action), slot_of(action), rows_, columns_, action.element_bytes); break;
        case Action::Kind::pack_once: pack_once(action, rows_, columns_); break;
        case Action::Kind::repeat: pack_once(action, 1, longest_chain_block / action.element_bytes); break;
        case Action::Kind::loop: {
          const std::array<const void*, 3> inputs = {values_[action.inputs[0]], values_[action.inputs[1]],
                                                     values_[action.inputs[2]]};
          action.loop(inputs.data(), values_[action.value], rows_ * columns_);
          break;
        }
        case Action::Kind::chain: run_chain(action); break;
        case Action::Kind::store: store(action); break;
        case Action::Kind::total:
          totals_[action.index].add(values_[action.value], rows_, columns_, starts_task, sums(action.index + 1), sums(0));
          break;
      }
    }

    void pack_once(const Action& action, std::int64_t rows, std::int64_t columns) {
      const Block from = tile_of(action);
      Packed& has = packed_[action.value];
      if (has.from == from.data && has.rows >= rows && has.columns == columns) return;
      has = {from.data, rows, columns};
      copy_block(from, {values_[action.value], columns * action.element_bytes, action.element_bytes}, rows, columns,
                 action.element_bytes);
    }

    void store(const Action& action) {
      const Block to = tile_of(action);
      if (to.row_step == columns_ * action.element_bytes && to.column_step == action.element_bytes)
        return copy_block(slot_of(action), to, 1, rows_ * columns_, action.element_bytes, stores_);
      copy_block(slot_of(action), to, rows_, columns_, action.element_bytes, stores_);
    }

    void run_chain(const Action& action) {
      const std::int64_t bytes = rows_ * columns_ * action.element_bytes;
      const std::int64_t rest = bytes % longest_chain_block;
      if (bytes > rest) action.chain(&code_.steps[action.index], values_, bytes - rest);
      if (rest > 0) finish_chain(action, bytes - rest, rest);
    }

    void finish_chain(const Action& action, std::int64_t position, std::int64_t bytes) {
      alignas(block_alignment) std::array<std::byte, longest_chain_block> spare;
      const std::int64_t count = bytes / action.element_bytes;
      const void* running = nullptr;
      const auto operand = [&](std::size_t i) { return values_[code_.steps[i].operand] + (position & code_.steps[i].mask); };
      for (std::size_t i = action.index; code_.links[i].form != ChainStep::Form::stop; ++i) {
        const TileCode::Link& link = code_.links[i];
        if (link.form == ChainStep::Form::load) running = operand(i);
        if (link.form == ChainStep::Form::load || link.form == ChainStep::Form::store) continue;
        std::array<const void*, 2> inputs = {running, operand(i)};
        if (link.form == ChainStep::Form::running_second) std::swap(inputs[0], inputs[1]);
        std::byte* out = code_.links[i + 1].form == ChainStep::Form::store ? operand(i + 1) : spare.data();
        link.loop(inputs.data(), out, count);
        running = out;
      }
    }

    const LoopKernel& kernel_;
    const LoopTiles& tiles_;
    const TileCode& code_;
    const std::vector<TileTotal>& totals_;
    BufferTable buffers_;
    std::int64_t sum_bytes_;
    // The slots, a spare set of sums, each total's sums, and then what is known of each value.
    Scratch<std::byte> scratch_;
    Stores stores_;
    std::byte* sums_;
    std::byte** values_;
    Packed* packed_;
    LoopTiles::Position position_;
    std::int64_t rows_ = 0, columns_ = 0;
  };

  std::shared_ptr<const LoopPlan> plan_;
  SmallVector<BufferAddress, 4> operands_;  // the loads, the stores and the totals
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Kernel> host_loop_kernel(const LoopNest& nest, const Kernel* alike) { return std::make_unique<cpu::LoopKernel>(nest, static_cast<const cpu::LoopKernel*>(alike)); }

}  // namespace tape::detail

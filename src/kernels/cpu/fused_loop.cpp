// Runs a LoopNest: each thread takes a range of its tasks through the code for one tile.
#include <algorithm>

#include "kernels/cpu/loop_plan.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/strided.h"

namespace tape::detail {
namespace cpu {
namespace {

class TaskRunner {
 public:
  // The slots, a spare set of sums, each total's sums, and then what is known of each value and operand.
  static std::int64_t scratch_bytes(const LoopPlan& plan) {
    const std::size_t tables = plan.code.slots.size() * (sizeof(std::byte*) + sizeof(Packed)) +
                               plan.walked_count * sizeof(std::byte*);
    return plan.code.scratch_bytes + plan.sum_bytes * (std::ssize(plan.totals) + 1) +
           static_cast<std::int64_t>((tables / block_alignment + 1) * block_alignment);
  }

  // `origins` has the first element of each load, store and total.
  TaskRunner(const LoopPlan& plan, std::byte* const* origins, std::byte* scratch)
      : plan_(plan),
        tiles_(plan.tiles),
        code_(plan.code),
        origins_(origins),
        stores_(code_.streams && !works_in_place()),
        sums_(scratch + code_.scratch_bytes),
        values_(reinterpret_cast<std::byte**>(sums(plan.totals.size() + 1))),
        addresses_(values_ + code_.slots.size()),
        packed_(reinterpret_cast<Packed*>(addresses_ + plan.walked_count)) {
    for (std::size_t i = 0; i < code_.slots.size(); ++i) {
      values_[i] = scratch + code_.slots[i];
      packed_[i].from = nullptr;
    }
  }

  void run_tasks(std::int64_t first, std::int64_t last, double* partials) {
    tiles_.seek(first == 0 ? 0 : tiles_.first_tile_of(first), position_);
    for (std::size_t i = 0; i < plan_.walked_count; ++i)
      addresses_[i] = origins_[i] + (first == 0 ? 0 : tiles_.offset_at(position_, i));
    for (std::int64_t chunk = first == 0 ? 0 : first % tiles_.chunks(); first < last; ++first) {
      const std::int64_t total_offset = plan_.totals.empty() ? 0 : tiles_.total_offset_at(position_);
      for (std::int64_t tile = 0, count = tiles_.tiles_in_chunk(chunk); tile < count; ++tile) {
        rows_ = tiles_.rows_at(position_);
        columns_ = tiles_.columns_at(position_);
        for (const Action& action : code_.actions) act(action, tile == 0);
        const std::int64_t* jumps = tiles_.advance(position_);
        for (std::size_t i = 0, walked = plan_.walked_count; i < walked; ++i) addresses_[i] += jumps[i];
      }
      for (std::size_t i = 0; i < plan_.totals.size(); ++i) {
        const TileTotal& total = plan_.totals[i];
        const std::int64_t block = static_cast<std::int64_t>(i) * tiles_.chunks() + chunk;
        if (tiles_.chunks() == 1) {
          total.put_results(sums(i + 1), rows_, columns_, sums(0), origins_[plan_.walked_count + i],
                            total_offset);
        } else {
          total.put(sums(i + 1), rows_, columns_, partials + block * total.size() + total_offset);
        }
      }
      if (++chunk == tiles_.chunks()) chunk = 0;
    }
  }

 private:
  using Action = TileCode::Action;

  struct Packed {
    const std::byte* from;
    std::int64_t rows, columns;
  };

  double* sums(std::size_t i) const {
    return reinterpret_cast<double*>(sums_ + static_cast<std::int64_t>(i) * plan_.sum_bytes);
  }
  bool works_in_place() const {
    std::byte* const* stores = origins_ + plan_.load_count;
    return std::find_first_of(origins_, stores, stores, origins_ + plan_.walked_count) != stores;
  }
  Block tile_of(const Action& action) const {
    return {addresses_[action.index], tiles_.rows().steps[action.index],
            tiles_.columns().steps[action.index]};
  }
  Block slot_of(const Action& action) const {
    return {values_[action.value], columns_ * action.element_bytes, action.element_bytes};
  }

  [[gnu::always_inline]] void act(const Action& action, bool starts_task) {
    switch (action.kind) {
      case Action::Kind::locate: values_[action.value] = addresses_[action.index]; break;
      case Action::Kind::pack:
        copy_block(tile_of(action), slot_of(action), rows_, columns_, action.element_bytes);
        break;
      case Action::Kind::pack_once: pack_once(action); break;
      case Action::Kind::repeat: repeat(action); break;
      case Action::Kind::loop: {
        const std::array<const void*, 3> inputs = {values_[action.inputs[0]], values_[action.inputs[1]],
                                                   values_[action.inputs[2]]};
        action.loop(inputs.data(), values_[action.value], rows_ * columns_);
        break;
      }
      case Action::Kind::chain: run_chain(action); break;
      case Action::Kind::chain_by_rows: run_chain_by_rows(action); break;
      case Action::Kind::store: store(action); break;
      case Action::Kind::total:
        plan_.totals[action.index].add(values_[action.value], rows_, columns_, starts_task,
                                       sums(action.index + 1), sums(0));
        break;
    }
  }

  void pack_once(const Action& action) {
    const Block from = tile_of(action);
    Packed& has = packed_[action.value];
    if (has.from == from.data && has.rows >= rows_ && has.columns == columns_) return;
    has = {from.data, rows_, columns_};
    copy_block(from, slot_of(action), rows_, columns_, action.element_bytes);
  }

  void repeat(const Action& action) {
    const std::byte* element = addresses_[action.index];
    if (std::exchange(packed_[action.value].from, element) == element) return;
    const auto fill = [&]<class Bits>(Bits bits) {
      std::memcpy(&bits, element, sizeof bits);
      std::fill_n(reinterpret_cast<Bits*>(values_[action.value]), longest_chain_block / sizeof bits, bits);
    };
    action.element_bytes == 4 ? fill(std::uint32_t{}) : fill(std::uint64_t{});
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
    if (bytes > rest) action.chain(&code_.steps[action.index], values_, 1, 0, bytes - rest);
    if (rest == 0) return;
    if (!in_place_) in_place_ = works_in_place();
    // Unless the inputs have been overwritten, a last block may overlap the one before.
    if (bytes == rest || *in_place_) return finish_chain(action, 0, bytes - rest, rest);
    action.chain(&code_.steps[action.index], values_, 1, bytes - longest_chain_block, bytes);
  }

  void run_chain_by_rows(const Action& action) {
    const std::int64_t bytes = columns_ * action.element_bytes;
    std::int64_t row = rows_ - rows_ % rows_in_chain_block;
    action.chain(&code_.steps[action.index], values_, row, 0, bytes);
    for (; row < rows_; ++row) {
      for (std::int64_t position = 0; position < bytes; position += longest_chain_block)
        finish_chain(action, row, position, std::min(longest_chain_block, bytes - position));
    }
  }

  void finish_chain(const Action& action, std::int64_t row, std::int64_t position, std::int64_t bytes) {
    alignas(block_alignment) std::array<std::byte, longest_chain_block> spare;
    const std::int64_t count = bytes / action.element_bytes;
    const void* running = nullptr;
    const auto operand = [&](std::size_t i) {
      const ChainStep& step = code_.steps[i];
      return values_[step.operand] + ((row * step.row_step + position) & step.mask);
    };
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

  const LoopPlan& plan_;
  const LoopTiles& tiles_;
  const TileCode& code_;
  std::byte* const* origins_;
  Stores stores_;
  std::byte* sums_;
  std::byte** values_;
  std::byte** addresses_;  // of each walked operand's tile
  Packed* packed_;
  LoopTiles::Position position_;
  std::optional<bool> in_place_;
  std::int64_t rows_ = 0, columns_ = 0;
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

  bool overlaps() const { return plan_->code.overlaps; }

  void run(BufferTable buffers) const override {
    const LoopPlan& plan = *plan_;
    const Scratch<std::byte*> origins(std::ssize(operands_));
    for (std::size_t i = 0; i < operands_.size(); ++i) origins[i] = operands_[i].address(buffers);
    const Scratch<std::byte> copies(plan.staged_bytes);
    for (StagedLoad load : plan.staged) {
      load.from.data = origins[load.index];
      load.to.data = origins[load.index] = copies.data() + load.offset;
      backend_for(Device::cpu()).copy(load.from, load.to);
    }
    const std::int64_t partials_of_total =
        plan.tiles.chunks() == 1 ? 0 : plan.tiles.chunks() * plan.totals[0].size();
    const Scratch<double> partials(partials_of_total * std::ssize(plan.totals));
    // Taken on this thread, so that the others' caches do not grow.
    const std::int64_t tasks = plan.tiles.task_count();
    const std::int64_t parts = parallel_parts(tasks, plan.work);
    const std::int64_t bytes = TaskRunner::scratch_bytes(plan);
    const Scratch<std::byte> scratch(parts * bytes);
    parallel_for(parts, plan.work, [&](std::int64_t first, std::int64_t last) {
      TaskRunner(plan, origins.data(), scratch.data() + first * bytes)
          .run_tasks(part_start(tasks, parts, first), part_start(tasks, parts, last), partials.data());
    });
    for (std::size_t i = 0; i < plan.totals.size() && partials_of_total > 0; ++i)
      plan.totals[i].finish(partials.data() + i * partials_of_total, plan.tiles.chunks(),
                            origins[plan.walked_count + i]);
  }

 private:
  std::shared_ptr<const LoopPlan> plan_;
  SmallVector<BufferAddress, 4> operands_;  // the loads, the stores and the totals
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Kernel> host_loop_kernel(const LoopNest& nest, const Kernel* alike) {
  return std::make_unique<cpu::LoopKernel>(nest, static_cast<const cpu::LoopKernel*>(alike));
}

bool can_work_in_place(const Kernel& loop) { return !static_cast<const cpu::LoopKernel&>(loop).overlaps(); }

}  // namespace tape::detail

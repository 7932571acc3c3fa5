#include "tape/compile/memory_plan.h"

namespace tape::detail {
namespace {

class MemoryPlanner {
 public:
  explicit MemoryPlanner(const Schedule& schedule) : schedule_(schedule), lives_(schedule.buffers.size()) {
    plan_.needs_undo.resize(schedule.steps.size());
    for (BufferId id = 0; id < lives_.size(); ++id) lives_[id].host = id;
    for (std::uint32_t i = 0; i < schedule.steps.size(); ++i) {
      const Step& step = schedule.steps[i];
      for (const BufferId id : step.reads) lives_[id].last = i;
      for (const BufferId id : step.writes) {
        lives_[id].first = std::min(lives_[id].first, i);
        lives_[id].last = i;
      }
      if (step.can_fail) safe_from_ = i;
    }
    for (const auto& result : schedule.results) {
      if (result) lives_[result->buffer].kept = true;
    }
    for (const Schedule::Write& write : schedule.writes) lives_[write.value.buffer].kept = true;
  }

  MemoryPlan run() {
    for (const Schedule::Write& write : schedule_.writes) try_in_place(write);
    for (std::uint32_t i = 0; i < schedule_.steps.size(); ++i) {
      for (const Step::Reuse reuse : schedule_.steps[i].reuses) {
        const bool is_free =
            lives_[reuse.output].host == reuse.output && is_working(lives_[reuse.input].host);
        if (is_free && can_hand_over(reuse, i)) hand_over(reuse);
      }
    }
    give_homes();
    return std::move(plan_);
  }

 private:
  struct Life {
    std::uint32_t first = IdTable::absent, last = 0;
    BufferId host = 0;  // the first buffer in its memory
    bool kept = false, handed_over = false, holds_new_state = false;
  };

  bool is_working(BufferId id) const { return schedule_.buffers[id].kind == Buffer::Kind::working; }

  bool can_hand_over(Step::Reuse reuse, std::uint32_t step) const {
    const Life& input = lives_[reuse.input];
    return input.last <= step && !input.kept && !input.handed_over && lives_[reuse.output].first == step;
  }

  void hand_over(Step::Reuse reuse) {
    lives_[reuse.input].handed_over = true;
    lives_[reuse.output].host = lives_[reuse.input].host;
  }

  // Follows the new value back, through steps that could each work in place, to the old one. An error must
  // leave the state as it was, so each of them has to come after all that can fail, or be a scatter that can
  // be undone.
  void try_in_place(const Schedule::Write& write) {
    std::vector<Step::Reuse> path;
    for (BufferId id = write.value.buffer; is_working(id); id = path.back().input) {
      const std::uint32_t at = lives_[id].first;
      if (lives_[id].host != id || at == IdTable::absent) return;
      const Step& step = schedule_.steps[at];
      if (at < safe_from_ && step.scattered == nullptr) return;
      const Step::Reuse* chosen = nullptr;
      for (const Step::Reuse& reuse : step.reuses) {
        const Buffer& input = schedule_.buffers[reuse.input];
        const bool is_old_value = input.kind == Buffer::Kind::state && input.index == write.state;
        if (reuse.output == id && can_hand_over(reuse, at) &&
            (is_old_value || (chosen == nullptr && is_working(reuse.input))))
          chosen = &reuse;
      }
      if (chosen == nullptr) return;
      path.push_back(*chosen);
    }
    lives_[path.back().input].holds_new_state = true;
    for (; !path.empty(); path.pop_back()) {
      hand_over(path.back());
      const std::uint32_t at = lives_[path.back().output].first;
      plan_.needs_undo[at] = at < safe_from_;
    }
  }

  std::uint32_t add_block(MemoryPlan::Block::Kind kind, const Buffer& buffer) {
    plan_.blocks.push_back({kind, buffer.index, buffer.bytes, buffer.device});
    return static_cast<std::uint32_t>(plan_.blocks.size() - 1);
  }

  void give_homes() {
    using Kind = MemoryPlan::Block::Kind;
    for (const Life& life : lives_) {
      lives_[life.host].last = std::max(lives_[life.host].last, life.last);
      lives_[life.host].kept = lives_[life.host].kept || life.kept;
    }
    plan_.homes.resize(lives_.size());
    std::vector<BufferId> in_arenas;
    for (BufferId id = 0; id < lives_.size(); ++id) {
      const Buffer& buffer = schedule_.buffers[id];
      if (lives_[id].host != id) continue;
      if (is_working(id) && !lives_[id].kept) {
        in_arenas.push_back(id);
        continue;
      }
      const Kind kind = is_working(id)                          ? Kind::fresh
                        : buffer.kind == Buffer::Kind::argument ? Kind::argument
                        : buffer.kind == Buffer::Kind::constant ? Kind::constant
                        : lives_[id].holds_new_state            ? Kind::state_in_place
                                                                : Kind::state;
      plan_.homes[id] = {add_block(kind, buffer), 0};
    }
    while (!in_arenas.empty()) fill_arena(in_arenas);
    for (BufferId id = 0; id < lives_.size(); ++id) plan_.homes[id] = plan_.homes[lives_[id].host];
  }

  // Takes the buffers of one device out of the list.
  void fill_arena(std::vector<BufferId>& buffers) {
    const Device device = schedule_.buffers[buffers.back()].device;
    const std::int64_t alignment = device == Device::cpu() ? std::int64_t{block_alignment} : 256;
    const auto own = std::ranges::stable_partition(
        buffers, [&](BufferId id) { return schedule_.buffers[id].device != device; });
    std::vector<Tenancy> tenancies;
    for (const BufferId id : own) {
      const Life& life = lives_[id];
      tenancies.push_back({std::min(life.first, life.last), life.last,
                           divide_up(schedule_.buffers[id].bytes, alignment) * alignment});
    }
    const std::uint32_t block =
        add_block(MemoryPlan::Block::Kind::arena, {Buffer::Kind::working, 0, pack_arena(tenancies), device});
    for (std::size_t i = 0; i < tenancies.size(); ++i) plan_.homes[own[i]] = {block, tenancies[i].offset};
    buffers.resize(buffers.size() - tenancies.size());
  }

  const Schedule& schedule_;
  std::vector<Life> lives_;
  std::uint32_t safe_from_ = 0;  // the last step that can fail. It does so before it writes
  MemoryPlan plan_;
};

}  // namespace

std::int64_t MemoryPlan::arena_bytes() const {
  std::int64_t bytes = 0;
  for (const Block& block : blocks) bytes += block.kind == Block::Kind::arena ? block.bytes : 0;
  return bytes;
}

MemoryPlan plan_memory(const Schedule& schedule) { return MemoryPlanner(schedule).run(); }

}  // namespace tape::detail

// What lets a forked child go on, whatever the parent's other threads were doing.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "tape/detail/arguments.h"

namespace tape::detail {

// fork() takes these in this order, so no other thread holds one in the child.
enum class ProcessLock : std::uint8_t { modules, op_names, programs, trackers, host_pool };
std::mutex& process_mutex(ProcessLock lock) noexcept;

// Makes fork() wait while this thread is in a library with locks of its own. It must not nest.
class ForkBarrier : Pinned {
 public:
  ForkBarrier();
  ~ForkBarrier();
};

// 1 at first, and one more in a child than in its parent.
std::uint64_t process_generation() noexcept;

template <class Value>
[[gnu::noinline]] const Value& keep_first(std::atomic<const Value*>& kept, Value (*make)()) {
  auto made = std::make_unique<const Value>(make());
  const Value* known = nullptr;
  return kept.compare_exchange_strong(known, made.get()) ? *made.release() : *known;
}

// The result of make(), kept for good. A local static would hold a lock while it is made, so here threads may
// race instead, and the first result wins.
template <auto make>
const auto& made_once() {
  static constinit std::atomic<const decltype(make())*> kept = nullptr;
  const auto* known = kept.load(std::memory_order_acquire);
  return known != nullptr ? *known : keep_first(kept, make);
}

}  // namespace tape::detail

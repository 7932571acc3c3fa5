#include "tape/core/fork.h"

#include <pthread.h>

#include <array>
#include <thread>

#include "tape/core/allocator.h"

namespace tape::detail {
namespace {

struct ForkState {
  std::mutex barrier_entrance;
  std::atomic<int> inside_barriers = 0;
  std::array<std::mutex, static_cast<std::size_t>(ProcessLock::host_pool) + 1> locks;
  std::atomic<std::uint64_t> generation = 1;
};

// Never destroyed, because global tensors may die after it would be.
union LastingForkState {
  constexpr LastingForkState() : state() {}
  ~LastingForkState() {}  // NOLINT(modernize-use-equals-default): that would be deleted on some systems
  ForkState state;
};
constinit LastingForkState lasting_fork_state;

// The barriers come first, because code inside one may take the other locks.
void before_fork() {
  ForkState& state = lasting_fork_state.state;
  state.barrier_entrance.lock();
  while (state.inside_barriers > 0) std::this_thread::sleep_for(std::chrono::microseconds(50));
  for (std::mutex& lock : state.locks) lock.lock();
}

void after_fork() {
  for (std::mutex& lock : lasting_fork_state.state.locks) lock.unlock();
  lasting_fork_state.state.barrier_entrance.unlock();
}

void after_fork_in_child() {
  after_fork();
  ++lasting_fork_state.state.generation;
  forget_other_threads();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, after_fork, after_fork_in_child);

}  // namespace

std::mutex& process_mutex(ProcessLock lock) noexcept {
  return lasting_fork_state.state.locks[static_cast<std::size_t>(lock)];
}

ForkBarrier::ForkBarrier() {
  const std::lock_guard lock(lasting_fork_state.state.barrier_entrance);
  ++lasting_fork_state.state.inside_barriers;
}

ForkBarrier::~ForkBarrier() { --lasting_fork_state.state.inside_barriers; }

std::uint64_t process_generation() noexcept {
  return lasting_fork_state.state.generation.load(std::memory_order_relaxed);
}

}  // namespace tape::detail

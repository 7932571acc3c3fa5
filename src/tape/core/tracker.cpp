#include "tape/core/tracker.h"

#include <mutex>

#include "tape/core/fail.h"
#include "tape/core/fork.h"

namespace tape::detail {

// Every live tracker of the process, for tensors that die away from their tracker's thread.
struct Tracker::Registry {
  Tracker* trackers = nullptr;
  std::atomic<std::uint64_t> last_serial = 0;

  static std::mutex& mutex() { return process_mutex(ProcessLock::trackers); }
  // It has no destructor to run, so global tensors may die at any time.
  static Registry& get() {
    static constinit Registry registry;
    return registry;
  }
};

// Lets go of the trackers that outlive their thread, so that whoever retires them can free them.
struct Tracker::ThreadExit : Pinned {
  ThreadExit() = default;
  ~ThreadExit() {
    for (bool finished = false; !finished;) {
      destroy_abandoned();
      const std::lock_guard lock(Registry::mutex());
      Tracker*& first = this_thread.trackers;
      for (; first != nullptr && !first->abandoned_; first = first->next_) first->thread_ended_ = true;
      finished = first == nullptr;
    }
  }
};

Tracker::Tracker() {
  static thread_local const ThreadExit thread_exit;
  destroy_abandoned();
  Tracker** link = &this_thread.trackers;
  while (*link != nullptr) link = &(*link)->next_;
  *link = this;

  Registry& registry = Registry::get();
  const std::lock_guard lock(Registry::mutex());
  birth_ = serial_ = ++registry.last_serial;
  next_registered_ = std::exchange(registry.trackers, this);
}

void Tracker::retire(Tracker* tracker) noexcept {
  if (on_this_thread(tracker->serial_) == nullptr) {
    const std::lock_guard lock(Registry::mutex());
    tracker->abandoned_ = true;
    if (!tracker->thread_ended_) return;
  }
  tracker->destroy();
}

void Tracker::destroy() noexcept {
  forget();
  Tracker** link = &this_thread.trackers;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link == this) *link = next_;
  {
    Registry& registry = Registry::get();
    const std::lock_guard lock(Registry::mutex());
    link = &registry.trackers;
    while (*link != this) link = &(*link)->next_registered_;
    *link = next_registered_;
  }
  delete this;
}

void Tracker::destroy_abandoned() noexcept {
  for (Tracker* tracker = this_thread.trackers; tracker != nullptr;) {
    if (tracker->abandoned_) {
      tracker->destroy();
      tracker = this_thread.trackers;
    } else {
      tracker = tracker->next_;
    }
  }
}

void Tracker::release_remotely(const Tag& tag) noexcept {
  Registry& registry = Registry::get();
  const std::lock_guard lock(Registry::mutex());
  Tracker* tracker = registry.trackers;
  while (tracker != nullptr && tracker->serial_ != tag.serial) tracker = tracker->next_registered_;
  if (tracker == nullptr) return;
  try {
    tracker->remote_releases_.push_back(tag.record);
    tracker->has_remote_releases_ = true;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the record lives until its tape ends
  }
}

std::uint64_t Tracker::newest_birth() noexcept {
  std::uint64_t newest = 0;
  for (const Tracker* tracker = this_thread.trackers; tracker != nullptr; tracker = tracker->next_)
    newest = tracker->birth_;
  return newest;
}

void Tracker::require_own_thread() const {
  for (const Tracker* tracker = this_thread.trackers; tracker != nullptr; tracker = tracker->next_) {
    if (tracker == this) return;
  }
  fail<GradientError>("a tape or accumulator can be used only on the thread that made it");
}

void Tracker::forget() noexcept {
  forgetting_ = true;
  unused_ = nullptr;
  discard_all();
  forgetting_ = false;

  Registry& registry = Registry::get();
  const std::lock_guard lock(Registry::mutex());
  serial_ = ++registry.last_serial;
  remote_releases_.clear();
  has_remote_releases_ = false;
}

void Tracker::queue_unused(Record* record) noexcept {
  record->next_unused = std::exchange(unused_, record);
  if (holds_ == 0) drain_unused();
}

void Tracker::drain_unused() noexcept {
  ++holds_;
  while (unused_ != nullptr) discard(std::exchange(unused_, unused_->next_unused));
  --holds_;
}

void Tracker::drain_remote_releases() noexcept {
  std::vector<Record*> records;
  {
    const std::lock_guard lock(Registry::mutex());
    records.swap(remote_releases_);
    has_remote_releases_ = false;
  }
  for (Record* record : records) drop_use(record);
}

}  // namespace tape::detail

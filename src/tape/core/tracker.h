// How a tape or an accumulator knows its tensors, and learns of their death.
//
// A tensor gets a Tag at birth from each tracker that recorded the op. The tag counts as one use of the op's
// Record. A tensor may die on any thread, and after its tracker, so a tag names the tracker by a serial that
// is never reused, and its record is followed only once that serial has been found alive.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "tape/core/allocator.h"
#include "tape/core/thread_state.h"

namespace tape::detail {

// What a tracker keeps for one op. Only the tracker's own thread touches it.
struct Record {
  union {
    std::int64_t uses = 1;
    Record* next_unused;  // once there are none
  };
};

struct Tag {
  std::uint64_t serial;
  Record* record;
  std::uint32_t output;
};

class Tracker : public Pooled, public Pinned {
 public:
  // The way to destroy a tracker. From another thread, it leaves the work to the tracker's own.
  static void retire(Tracker* tracker) noexcept;
  static Tracker* on_this_thread(std::uint64_t serial) noexcept {
    Tracker* tracker = this_thread.trackers;
    while (tracker != nullptr && tracker->serial_ != serial) tracker = tracker->next_;
    return tracker;
  }
  // Tells the trackers that a tensor with these tags is gone.
  static void release(std::span<const Tag> tags) noexcept {
    for (const Tag& tag : tags) {
      if (Tracker* tracker = on_this_thread(tag.serial)) {
        tracker->drop_use(tag.record);
      } else {
        release_remotely(tag);
      }
    }
  }
  // The highest birth() among this thread's trackers, or 0.
  static std::uint64_t newest_birth() noexcept;

  Tracker* next() const { return next_; }
  std::uint64_t serial() const { return serial_; }
  // Orders trackers by construction and, unlike the serial, never changes.
  std::uint64_t birth() const { return birth_; }
  void require_own_thread() const;

  bool listening() const { return pauses_ == 0 && !abandoned_.load(std::memory_order_relaxed); }
  void pause() { ++pauses_; }
  void resume() { --pauses_; }

  void drop_use(Record* record) noexcept {
    if (!forgetting_ && --record->uses == 0) queue_unused(record);
  }
  // Catches up with tensors that died on other threads.
  void collect_remote_releases() noexcept {
    if (has_remote_releases_.load(std::memory_order_relaxed)) drain_remote_releases();
  }

  // While one lives, unused records wait, so that pointers to them stay valid.
  class Hold : Pinned {
   public:
    explicit Hold(Tracker& tracker) : tracker_(tracker) { ++tracker.holds_; }
    ~Hold() {
      if (--tracker_.holds_ == 0) tracker_.drain_unused();
    }

   private:
    Tracker& tracker_;
  };

 protected:
  Tracker();
  virtual ~Tracker() = default;

  // Frees a record that has no uses left. It may drop uses of others: they are queued, so nothing recurses.
  virtual void discard(Record* record) noexcept = 0;
  virtual void discard_all() noexcept = 0;
  // Discards every record, and takes a new serial, which voids all tags given so far.
  void forget() noexcept;

 private:
  struct Registry;
  struct ThreadExit;

  static void release_remotely(const Tag& tag) noexcept;
  void queue_unused(Record* record) noexcept;
  void drain_unused() noexcept;
  void drain_remote_releases() noexcept;
  void destroy() noexcept;
  static void destroy_abandoned() noexcept;

  Tracker* next_ = nullptr;
  std::uint64_t serial_ = 0;
  int pauses_ = 0;
  int holds_ = 0;
  bool forgetting_ = false;
  std::atomic<bool> abandoned_ = false;
  std::atomic<bool> has_remote_releases_ = false;
  Record* unused_ = nullptr;
  std::uint64_t birth_ = 0;

  // Under the registry's lock.
  Tracker* next_registered_ = nullptr;
  std::vector<Record*> remote_releases_;
  bool thread_ended_ = false;
};

}  // namespace tape::detail

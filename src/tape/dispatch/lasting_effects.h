// A compiled call that throws is undone, but an op that has talked to other processes cannot be.
#pragma once

#include <functional>

#include "tape/api/runtime.h"
#include "tape/core/thread_state.h"

namespace tape::detail {

// Lives for one compiled call.
class LastingEffects : Pinned {
 public:
  LastingEffects() { this_thread.lasting_effects = this; }
  ~LastingEffects() {
    this_thread.lasting_effects = outer_;
    if (outer_ != nullptr && when_undone_) outer_->when_undone_.swap(when_undone_);
  }

  // For such an op: `when_undone` is called if the call around it throws.
  static void note(std::function<void()> when_undone) {
    if (this_thread.lasting_effects != nullptr) this_thread.lasting_effects->when_undone_.swap(when_undone);
  }

  bool any() const { return static_cast<bool>(when_undone_); }
  void report_undoing() const {
    if (any()) when_undone_();
  }

 private:
  LastingEffects* outer_ = this_thread.lasting_effects;
  std::function<void()> when_undone_;
};

}  // namespace tape::detail

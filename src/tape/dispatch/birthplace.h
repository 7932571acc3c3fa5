#pragma once

#include "tape/core/mapped.h"

namespace tape::detail {

// The levels that the thread was in when a tape or a variable was made. It is inside them for good, also when
// a rule enters one again.
class Birthplace {
 public:
  Birthplace() {
    if (this_thread.mapper != nullptr) note_levels();
  }
  bool is_inside(const MapLevel& level) const;

 private:
  void note_levels();

  SmallVector<std::uint64_t, 1> levels_;
};

}  // namespace tape::detail

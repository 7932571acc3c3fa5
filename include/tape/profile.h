// Where the time goes, in eager and in compiled code.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "tape/detail/arguments.h"

namespace tape {

namespace detail {
class Profiler;
}

struct ProfileRow {
  std::string name;  ///< an op or a compiled step, or "file:line"
  std::size_t calls;
  double seconds;
  std::size_t bytes;  ///< of the inputs and the results
};

/// While it lives, it times this thread's kernels, and waits for a GPU after each. Profiles nest as scopes
/// do, and the innermost counts.
class Profile : detail::Pinned {
 public:
  [[nodiscard]] Profile();
  ~Profile();

  /// The slowest first.
  std::vector<ProfileRow> by_op() const;
  /// A derivative counts for the line of its forward op, and a fused step for that of its first op.
  std::vector<ProfileRow> by_line() const;
  /// Both, as text.
  std::string table() const;
  /// JSON for Perfetto and chrome://tracing, with the first million kernels.
  std::string chrome_trace() const;

 private:
  std::unique_ptr<detail::Profiler> profiler_;
};

}  // namespace tape

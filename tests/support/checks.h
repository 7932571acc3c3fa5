// What every test file starts from.
#pragma once

#include <tape/tape.h>

#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "support/catch.h"

namespace tape::testing {

using Values = std::vector<double>;
inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// For CHECK(...), which prints the complaint if there is one.
struct Verdict {
  std::string complaint;
  explicit operator bool() const { return complaint.empty(); }
};
std::ostream& operator<<(std::ostream& out, const Verdict& verdict);

// Each element within tolerance * max(|expected|, scale). The scale is the largest expected magnitude, up to
// 1, or 1 if all are 0. Infinities and NaN must match exactly.
Verdict near(const Tensor& actual, const Values& expected, double tolerance = 1e-6);
// The same, and equal shapes and dtypes. By default the values must be equal.
Verdict same(const Tensor& actual, const Tensor& expected, double tolerance = 0);

Verdict mentions(const std::string& text, const std::vector<std::string>& words);

template <class Exception, class Action>
Verdict throws(Action action, const std::vector<std::string>& words = {}) {
  try {
    static_cast<void>(action());
  } catch (const Exception& error) {
    return mentions(error.what(), words);
  }
  return {"did not throw"};
}

// The gradient of sum(function(x)).
Tensor slope(const Function& function, const Tensor& x);

// How far the live bytes rise above their present level while `action` runs.
std::size_t extra_bytes(const std::function<void()>& action);

class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { set_num_threads(previous_); }

 private:
  int previous_ = num_threads();
};

}  // namespace tape::testing

using namespace tape;
using namespace tape::testing;

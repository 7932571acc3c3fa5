// TAPE_TEST_SHRINK=SEED runs every test of this program with shrunk thresholds, on three threads.
// TAPE_TEST_GUARD=end or start runs them under guard pages.
#include "kernels/hard_conditions.h"

#include <sys/wait.h>

#include <csignal>
#include <cstdlib>

#include "support/checks.h"
#include "tape/core/tensor_impl.h"

namespace {

[[maybe_unused]] const bool conditions_are_set = [] {
  if (const char* seed = std::getenv("TAPE_TEST_SHRINK")) {
    detail::thresholds = shrunk_thresholds(std::stoul(seed));
    set_num_threads(3);
  }
  if (const char* side = std::getenv("TAPE_TEST_GUARD"))
    detail::substitute_host_storage =
        std::string_view(side) == "end" ? guarded_storage<true> : guarded_storage<false>;
  return true;
}();

bool faults(const std::byte* address) {
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGSEGV, [](int /*signal*/) { _exit(1); });
    [[maybe_unused]] const std::byte value = *static_cast<const volatile std::byte*>(address);
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  return status != 0;
}

}  // namespace

TEST_CASE("guard pages stop a read of one byte outside a buffer") {
  const bool at_end = GENERATE(true, false);
  const GuardPages guard(at_end);
  const Tensor x = ones({3});
  const std::byte* data = detail::impl_of(x).data;
  CHECK_FALSE(faults(data));
  CHECK_FALSE(faults(data + 11));
  CHECK(faults(at_end ? data + 12 : data - 1));
}

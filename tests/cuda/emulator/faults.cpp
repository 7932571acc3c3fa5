#include "faults.h"

#include <array>
#include <csetjmp>
#include <csignal>

namespace tape::emulator {
namespace {

// The compiler's alignment check traps with SIGILL or SIGTRAP.
constexpr std::array fault_signals = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP};

sigjmp_buf fault_exit;
thread_local bool runs_device_work = false;

void on_fault_signal(int number) {
  if (runs_device_work) fault(number == SIGSEGV ? cudaErrorIllegalAddress : cudaErrorMisalignedAddress);
  std::signal(number, SIG_DFL);  // it is the host's own, and will strike again
}

}  // namespace

void fault(cudaError_t error) { siglongjmp(fault_exit, error); }

// The handlers are set only for the while, because a test framework has its own.
cudaError_t run_guarded(const std::function<void()>& work) {
  static std::array<struct sigaction, fault_signals.size()> previous;
  struct sigaction action{};
  action.sa_handler = on_fault_signal;
  action.sa_flags = SA_NODEFER;
  for (std::size_t i = 0; i < fault_signals.size(); ++i) sigaction(fault_signals[i], &action, &previous[i]);
  const int error = sigsetjmp(fault_exit, 0);
  if (error == cudaSuccess) {
    runs_device_work = true;
    work();
  }
  runs_device_work = false;
  for (std::size_t i = 0; i < fault_signals.size(); ++i) sigaction(fault_signals[i], &previous[i], nullptr);
  return static_cast<cudaError_t>(error);
}

}  // namespace tape::emulator

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>

#include "tape/core/backend.h"
#include "tape/core/cpu_quota.h"
#include "tape/core/cpu_share.h"
#include "tape/core/fail.h"
#include "tape/core/fork.h"
#include "tape/core/thread_state.h"

namespace tape {
namespace detail {
namespace {

constexpr int most_threads = 1024;
constinit std::atomic<int> chosen_threads = 0;

int usable_cpus(int on_same_cpus = 1, int on_same_host = 1) {
  std::int64_t cpus = static_cast<std::int64_t>(allowed_cpus().count()) / on_same_cpus;
  // A container's quota limits the time, and leaves the affinity mask alone.
  if (const auto quota = cpu_quota()) cpus = std::min(cpus, *quota / on_same_host);
  return static_cast<int>(std::clamp<std::int64_t>(cpus, 1, most_threads));
}

// 0 if the environment asks for none.
int requested_threads() {
  if (const char* setting = std::getenv("TAPE_NUM_THREADS"); setting != nullptr && *setting != 0) {
    const char* end = setting + std::string_view(setting).size();
    int count = 0;
    if (std::from_chars(setting, end, count).ptr != end || count < 1 || count > most_threads)
      fail("TAPE_NUM_THREADS is '{}', but must be a number from 1 to {}", setting, most_threads);
    return count;
  }
  // It may list a count for each level of nesting. A bad value is for OpenMP to complain of.
  const char* setting = std::getenv("OMP_NUM_THREADS");
  return setting == nullptr
             ? 0
             : static_cast<int>(std::clamp<long>(std::strtol(setting, nullptr, 10), 0, most_threads));
}

int default_threads() {
  const int requested = requested_threads();
  return requested > 0 ? requested : usable_cpus();
}

}  // namespace

void share_cpus(int on_same_cpus, int on_same_host) {
  int unchosen = 0;
  if (requested_threads() == 0)
    chosen_threads.compare_exchange_strong(unchosen, usable_cpus(on_same_cpus, on_same_host));
}

}  // namespace detail

Device Device::cuda(detail::Integer index) {
  if (index < 0 || index > INT16_MAX) detail::fail("Device::cuda: {} is not a device index", index);
  return Device(static_cast<std::int16_t>(index));
}

Device default_device() { return detail::this_thread.device; }

DeviceScope::DeviceScope(Device device) : previous_(default_device()) {
  detail::backend_for(device);
  detail::this_thread.device = device;
}

DeviceScope::~DeviceScope() { detail::this_thread.device = previous_; }

PrecisionScope::PrecisionScope(Precision precision) : previous_(detail::this_thread.precision) {
  if (precision > Precision::bfloat16)
    detail::fail("PrecisionScope: {} is not a Precision", static_cast<int>(precision));
  detail::this_thread.precision = precision;
}

PrecisionScope::~PrecisionScope() { detail::this_thread.precision = previous_; }

void synchronize(Device device) { detail::backend_for(device).synchronize(); }

void set_num_threads(detail::Integer count) {
  if (count < 1 || count > detail::most_threads) {
    detail::fail("set_num_threads: the count is {}, but must be from 1 to {}", count, detail::most_threads);
  }
  detail::chosen_threads = static_cast<int>(count);
}

int num_threads() {
  if (const int chosen = detail::chosen_threads.load(std::memory_order_relaxed); chosen > 0) return chosen;
  return detail::made_once<detail::default_threads>();
}

MemoryStats memory_stats(Device device) { return detail::backend_for(device).memory_stats(); }
void reset_peak_memory(Device device) { detail::backend_for(device).reset_peak_memory(); }
void release_cached_memory(Device device) { detail::backend_for(device).release_cached_memory(); }

}  // namespace tape

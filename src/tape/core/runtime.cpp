#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

#include "tape/core/backend.h"
#include "tape/core/cpu_share.h"
#include "tape/core/fail.h"
#include "tape/core/thread_state.h"

namespace tape {
namespace detail {
namespace {

constexpr int most_threads = 1024;
constinit std::atomic<int> chosen_threads = 0;

int usable_cpus(int on_same_cpus = 1, [[maybe_unused]] int on_same_host = 1) {
  std::int64_t cpus = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
#endif
  cpus /= on_same_cpus;
#ifdef __linux__
  // A container's quota limits the time, and leaves the affinity mask alone.
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && quota > 0 && period > 0) {
    cpus = std::min(cpus, divide_up(quota, period) / on_same_host);
  }
#endif
  return static_cast<int>(std::clamp<std::int64_t>(cpus, 1, most_threads));
}

std::string_view threads_setting() {
  const char* setting = std::getenv("TAPE_NUM_THREADS");
  return setting != nullptr ? setting : "";
}

int default_threads() {
  const std::string_view text = threads_setting();
  if (text.empty()) return usable_cpus();
  int count = 0;
  const char* end = text.data() + text.size();
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `end` bounds it
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1 || count > most_threads) {
    fail("TAPE_NUM_THREADS is '{}', but must be a number from 1 to {}", text, most_threads);
  }
  return count;
}

}  // namespace

void share_cpus(int on_same_cpus, int on_same_host) {
  int unchosen = 0;
  if (threads_setting().empty())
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

void synchronize(Device device) { detail::backend_for(device).synchronize(); }

void set_num_threads(detail::Integer count) {
  if (count < 1 || count > detail::most_threads) {
    detail::fail("set_num_threads: the count is {}, but must be from 1 to {}", count, detail::most_threads);
  }
  detail::chosen_threads = static_cast<int>(count);
}

int num_threads() {
  if (const int chosen = detail::chosen_threads.load(std::memory_order_relaxed); chosen > 0) return chosen;
  static const int fallback = detail::default_threads();
  return fallback;
}

MemoryStats memory_stats(Device device) { return detail::backend_for(device).memory_stats(); }
void reset_peak_memory(Device device) { detail::backend_for(device).reset_peak_memory(); }
void release_cached_memory(Device device) { detail::backend_for(device).release_cached_memory(); }

}  // namespace tape

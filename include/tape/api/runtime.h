#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <string>
#include <utility>

#include "tape/detail/arguments.h"

namespace tape {

enum class DType : std::uint8_t { boolean, uint8, int32, int64, float16, bfloat16, float32, float64 };

class Device {
 public:
  static constexpr Device cpu() { return Device(-1); }
  /// Names a GPU. Whether it exists is checked when it is used.
  static Device cuda(detail::Integer index = 0);
  bool operator==(const Device&) const = default;

 private:
  friend struct detail::Access;
  constexpr explicit Device(std::int16_t cuda_index) : cuda_index_(cuda_index) {}
  std::int16_t cuda_index_;
};

std::ostream& operator<<(std::ostream& out, DType dtype);    ///< float32
std::ostream& operator<<(std::ostream& out, Device device);  ///< cpu, cuda:0

/// 0 with no GPU, no driver or no CUDA backend.
int cuda_device_count() noexcept;
/// Where this thread's new tensors go: the CPU, unless a DeviceScope is alive.
Device default_device();

class DeviceScope : detail::Pinned {
 public:
  [[nodiscard]] explicit DeviceScope(Device device);
  ~DeviceScope();

 private:
  Device previous_;
};

enum class Precision : std::uint8_t { full, tf32, bfloat16 };
/// While it lives, this thread's float32 products and convolutions may round their factors to `precision`.
/// Their sums, results and gradients stay float32. Hardware that would gain nothing ignores it.
class PrecisionScope : detail::Pinned {
 public:
  [[nodiscard]] explicit PrecisionScope(Precision precision);
  ~PrecisionScope();

 private:
  Precision previous_;
};

/// Waits for the device's queued work.
void synchronize(Device device = default_device());

/// The most threads that one op uses. The default is TAPE_NUM_THREADS, or else OMP_NUM_THREADS, or else the
/// CPUs that this process may use.
void set_num_threads(detail::Integer count);
int num_threads();
/// The version, the instruction set in use, and the libraries behind the kernels.
std::string build_info();

struct MemoryStats {
  std::size_t live_bytes;          ///< in tensor buffers and kernels' workspace now, as requested
  std::size_t peak_bytes;          ///< the highest live_bytes since reset_peak_memory()
  std::size_t cached_bytes;        ///< free, and kept for reuse
  std::size_t system_allocations;  ///< how often the cache had to ask the system
  std::size_t tape_bytes = 0;      ///< in the records of all tapes, apart from the tensors that they keep

  /// A structured binding takes the first four.
  template <std::size_t i>
  const std::size_t& get() const& {
    return i == 0 ? live_bytes : i == 1 ? peak_bytes : i == 2 ? cached_bytes : system_allocations;
  }
  template <std::size_t i>
  std::size_t& get() & {
    return const_cast<std::size_t&>(std::as_const(*this).get<i>());
  }
  template <std::size_t i>
  std::size_t&& get() && {
    return static_cast<std::size_t&&>(get<i>());
  }
};
MemoryStats memory_stats(Device device = default_device());
void reset_peak_memory(Device device = default_device());
/// Gives cached memory back to the system. Other threads keep their own small caches.
void release_cached_memory(Device device = default_device());

}  // namespace tape

template <>
struct std::tuple_size<tape::MemoryStats> : std::integral_constant<std::size_t, 4> {};
template <std::size_t i>
struct std::tuple_element<i, tape::MemoryStats> : std::type_identity<std::size_t> {};

// Two emulated devices, a new one and an old one. Work stays queued until something waits for it.
#include <emulator.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <string_view>
#include <utility>

#include "device_memory.h"
#include "faults.h"
#include "grid.h"

struct CUstream_st {  // NOLINT(readability-identifier-naming)
  struct Command {
    std::vector<const void*> pointers;
    std::function<void()> work;
  };

  int device;
  std::vector<Command> commands;
};

namespace tape::emulator {
namespace {

constexpr std::array compute_capabilities = {9, 7};
constexpr std::size_t most_queued_commands = 1024;

struct EmulatedDevice {
  DeviceMemory memory;
  std::set<cudaStream_t> streams;
  cudaError_t fault = cudaSuccess;
};

struct Machine {
  Machine() {
    const char* setting = std::getenv("TAPE_EMULATOR_ORDER");
    const std::string_view name = setting != nullptr ? setting : "forward";
    order = name == "reverse" ? Order::reverse : Order::forward;
    misconfigured = name != "reverse" && name != "forward";
  }

  std::mutex mutex;
  std::array<EmulatedDevice, compute_capabilities.size()> devices;
  std::map<const void*, std::vector<std::byte>, std::greater<>> page_locked;
  Order order;
  bool misconfigured;
  Counts counts{};
};

Machine& machine() {
  static auto* const one = new Machine;
  return *one;
}

thread_local int current_index = 0;
thread_local cudaError_t last_error = cudaSuccess;

EmulatedDevice& current_device() { return machine().devices[current_index]; }

// The frame of a runtime call: `body` returns its status.
template <class Body>
cudaError_t runtime_call(Body body) {
  const std::lock_guard lock(machine().mutex);
  const cudaError_t status = body();
  if (status != cudaSuccess) last_error = status;
  return status;
}

cudaError_t drain(cudaStream_t stream) {
  EmulatedDevice& device = machine().devices[stream->device];
  const auto commands = std::exchange(stream->commands, {});
  if (device.fault != cudaSuccess || commands.empty()) return device.fault;
  device.fault = run_guarded([&] {
    for (const CUstream_st::Command& command : commands) {
      for (const void* pointer : command.pointers) device.memory.open(pointer);
      command.work();
    }
  });
  if (!device.memory.close_all()) device.fault = cudaErrorIllegalAddress;
  return device.fault;
}

cudaError_t push(cudaStream_t stream, std::vector<const void*> pointers, std::function<void()> work) {
  if (!current_device().streams.contains(stream)) return cudaErrorInvalidResourceHandle;
  if (stream->commands.size() == most_queued_commands) drain(stream);
  ++machine().counts.commands;
  stream->commands.push_back({std::move(pointers), std::move(work)});
  return current_device().fault;
}

bool is_page_locked(const void* pointer) {
  const auto found = machine().page_locked.lower_bound(pointer);
  return found != machine().page_locked.end() && pointer < found->second.data() + found->second.size();
}

bool is_device_index(int device) { return device >= 0 && device < std::ssize(compute_capabilities); }

}  // namespace

Order set_order(Order order) {
  const std::lock_guard lock(machine().mutex);
  return std::exchange(machine().order, order);
}

cudaError_t enqueue(cudaStream_t stream, std::vector<const void*> pointers, std::function<void()> work) {
  return runtime_call([&] { return push(stream, std::move(pointers), std::move(work)); });
}

bool is_device_memory(const void* first, std::size_t bytes) {
  const std::lock_guard lock(machine().mutex);
  return current_device().memory.holds(first, bytes);
}

Counts counts() {
  const std::lock_guard lock(machine().mutex);
  return machine().counts;
}

void forgive_fault() {
  const std::lock_guard lock(machine().mutex);
  current_device().fault = last_error = cudaSuccess;
}

cudaError_t launch(const cudaLaunchConfig_t& config, std::initializer_list<Argument> arguments,
                   std::function<void()> thread) {
  return runtime_call([&] {
    const unsigned blocks = config.gridDim.x;
    const unsigned threads = config.blockDim.x;
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > most_block_threads)
      return cudaErrorInvalidConfiguration;
    std::vector<const void*> pointers;
    for (const Argument& argument : arguments) {
      for (std::size_t at = 0; at + sizeof(void*) <= argument.size; at += sizeof(void*)) {
        const void* word = nullptr;
        std::memcpy(static_cast<void*>(&word), static_cast<const std::byte*>(argument.bytes) + at,
                    sizeof word);
        if (word == nullptr) continue;
        if (current_device().memory.holds(word, 0)) {
          pointers.push_back(word);
        } else if (argument.is_pointer) {
          return cudaErrorInvalidValue;
        }
      }
    }
    return push(config.stream, std::move(pointers), [=, order = machine().order, body = std::move(thread)] {
      run_grid(blocks, threads, order, body);
    });
  });
}

}  // namespace tape::emulator

using namespace tape::emulator;

// NOLINTBEGIN(readability-identifier-naming)
cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess: return "no error";
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInvalidConfiguration: return "the grid or the block is empty or too large";
    case cudaErrorInvalidDevice:
      return "there is no such device, or TAPE_EMULATOR_ORDER is neither forward nor reverse";
    case cudaErrorInvalidResourceHandle: return "the stream is not one of the current device";
    case cudaErrorIllegalAddress: return "a kernel touched memory outside the allocations that it was given";
    case cudaErrorMisalignedAddress: return "a kernel made a misaligned access";
    case cudaErrorLaunchFailure: return "only some threads reached a barrier or a shuffle";
    default: return "an argument is invalid, such as a pointer that is not to memory of the current device";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (machine().misconfigured) return cudaErrorInvalidDevice;
  *count = compute_capabilities.size();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_index;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (!is_device_index(device)) return last_error = cudaErrorInvalidDevice;
  current_index = device;
  return cudaSuccess;
}

// With one multiprocessor, tensors of a modest size already make the kernels loop.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  if (!is_device_index(device)) return last_error = cudaErrorInvalidDevice;
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? compute_capabilities[device] : 1;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  return runtime_call([&] {
    *stream = *current_device().streams.insert(new CUstream_st{current_index, {}}).first;
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call([&] {
    const cudaError_t status = drain(stream);
    machine().devices[stream->device].streams.erase(stream);
    delete stream;
    return status;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([&] {
    ++machine().counts.waits;
    return drain(stream);
  });
}

cudaError_t cudaMalloc(void** memory, std::size_t bytes) {
  return runtime_call([&] {
    *memory = bytes == 0 ? nullptr : current_device().memory.allocate(bytes);
    return bytes != 0 && *memory == nullptr ? cudaErrorMemoryAllocation : current_device().fault;
  });
}

// CUDA does not promise to wait here, so queued work that still uses the memory will fault.
cudaError_t cudaFree(void* memory) {
  return runtime_call([&] {
    return memory == nullptr || current_device().memory.free(memory) ? cudaSuccess : cudaErrorInvalidValue;
  });
}

cudaError_t cudaMallocHost(void** memory, std::size_t bytes) {
  return runtime_call([&] {
    std::vector<std::byte> block(bytes);
    *memory = block.data();
    machine().page_locked.emplace(*memory, std::move(block));
    return cudaSuccess;
  });
}

cudaError_t cudaFreeHost(void* memory) {
  return runtime_call(
      [&] { return machine().page_locked.erase(memory) == 1 ? cudaSuccess : cudaErrorInvalidValue; });
}

// As on a real device, only a copy with page-locked memory is still to be done on return.
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call([&] {
    const void* on_device = kind == cudaMemcpyHostToDevice ? to : from;
    const void* on_host = kind == cudaMemcpyHostToDevice ? from : to;
    if (!current_device().memory.holds(on_device, bytes)) return cudaErrorInvalidValue;
    const cudaError_t status = push(stream, {on_device}, [=] { std::memcpy(to, from, bytes); });
    return status != cudaSuccess || is_page_locked(on_host) ? status : drain(stream);
  });
}

cudaError_t cudaMemsetAsync(void* memory, int byte, std::size_t bytes, cudaStream_t stream) {
  return runtime_call([&] {
    if (!current_device().memory.holds(memory, bytes)) return cudaErrorInvalidValue;
    return push(stream, {memory}, [=] { std::memset(memory, byte, bytes); });
  });
}
// NOLINTEND(readability-identifier-naming)

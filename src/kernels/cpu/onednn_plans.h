// What the files that make oneDNN's primitives share.
#pragma once

#ifdef TAPE_WITH_ONEDNN
#include <algorithm>
#include <list>
#include <memory>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/parallel.h"
#include "tape/core/fail.h"
#include "tape/core/fork.h"
#include "tape/core/tensor_impl.h"

namespace tape::detail::cpu {

using DnnlLayout = dnnl::memory::desc;

// Never destroyed, like the caches of plans, so that a global's destructor can still convolve.
inline const dnnl::engine& dnnl_engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

// With a scratchpad from the caller, threads can share a primitive.
inline dnnl::primitive_attr shareable_attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

// The result is empty if oneDNN has no implementation. `hint` is the forward pass, for a backward one.
template <class Primitive, class... Hint>
auto primitive_describer(const Hint&... hint) {
  return [&](const auto&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(dnnl_engine(), arguments..., hint..., shareable_attributes(),
                                              true);
#else
    return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), shareable_attributes(),
                                              dnnl_engine(), hint..., true);
#endif
  };
}

// oneDNN's memory, in a buffer from our allocator.
class DnnlBuffer {
 public:
  explicit DnnlBuffer(const DnnlLayout& layout)
      : bytes_(allocate({Shape{layout.get_size()}, DType::uint8})),
        memory_(layout, dnnl_engine(), impl_of(bytes_).data) {}
  const dnnl::memory& memory() const { return memory_; }

 private:
  Tensor bytes_;
  dnnl::memory memory_;
};

struct DnnlStep {
  dnnl::primitive primitive;
  DnnlLayout scratchpad;

  void run(dnnl::stream& stream, std::unordered_map<int, dnnl::memory> arguments) const {
    const DnnlBuffer scratch(scratchpad);
    arguments.emplace(DNNL_ARG_SCRATCHPAD, scratch.memory());
    primitive.execute(stream, arguments);
    stream.wait();
  }
};

inline dnnl::memory::data_type dnnl_type(DType dtype) {
  return dtype == DType::bfloat16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
}

// The reference implementations are far slower than our own code.
inline bool is_fast(const dnnl::primitive_desc& chosen) {
  return chosen && !std::string_view(chosen.impl_info_str()).starts_with("ref");
}

// The plans that were used most recently. A primitive divides its work among the threads when it is made, so
// their count belongs to its key.
template <class Plan>
class PlanCache {
 public:
  // Null if it is new, and memory is too short to make it.
  template <class Problem>
  std::shared_ptr<const Plan> plan_for(const Problem& problem, int threads) {
    const Key key{threads, Plan::key_of(problem)};
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      if (!onednn_has_room()) return nullptr;
      entries_.push_front({key, std::make_shared<const Plan>(problem)});
      if (entries_.size() > capacity) entries_.pop_back();
    }
    return entries_.front().plan;
  }

 private:
  static constexpr std::size_t capacity = 512;
  using Key = std::pair<int, typename Plan::Key>;
  struct Entry {
    Key key;
    std::shared_ptr<const Plan> plan;
  };

  std::mutex mutex_;
  std::list<Entry> entries_;
};

// False, with nothing written, if there is no usable plan.
template <class Plan, class Problem>
bool run_plan(const char* work, const Problem& problem, int threads) {
  const ForkBarrier barrier;
  const LibraryTeam team(threads);
  try {
    static auto* const cache = new PlanCache<Plan>;
    const std::shared_ptr<const Plan> plan = cache->plan_for(problem, team.size());
    if (plan == nullptr || !plan->usable()) return false;
    plan->run(problem);
    return true;
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) fail<OutOfMemory>("oneDNN ran out of memory");
    fail<DeviceError>("oneDNN's {} failed: {}", work, error.what());
  } catch (const std::bad_alloc&) {
    fail<OutOfMemory>("oneDNN ran out of memory");
  }
}

}  // namespace tape::detail::cpu

#endif

#include "kernels/cpu/onednn.h"

#ifdef TAPE_WITH_ONEDNN
#include <algorithm>
#include <array>
#include <list>
#include <memory>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "kernels/cpu/parallel.h"
#include "tape/core/fail.h"
#include "tape/core/fork.h"
#include "tape/core/tensor_impl.h"
#endif

namespace tape::detail::cpu {

#ifdef TAPE_WITH_ONEDNN

namespace {

using DnnlLayout = dnnl::memory::desc;

// Never destroyed, like the cache below, so that a global's destructor can still convolve.
const dnnl::engine& dnnl_engine() {
  static const auto* const engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

// With a scratchpad from the caller, threads can share a primitive.
dnnl::primitive_attr shareable_attributes() {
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

// One convolution, with the reordering of its filter between HWIO and the layout that oneDNN chose.
class ConvPlan {
 public:
  explicit ConvPlan(const ConvProblem& problem)
      : image_(image_layout(problem.image.shape)),
        result_(image_layout(problem.result.shape)),
        filter_(filter_layout(problem, problem.groups() == 1 ? Tag::hwio : Tag::hwigo)) {
    const auto [down, across] = problem.window;
    const DnnlLayout any_filter = filter_layout(problem, Tag::any);
    const auto describe = [&](auto describer, auto... front) {
      using Pair = dnnl::memory::dims;
      return describer(front..., dnnl::algorithm::convolution_direct, image_, any_filter, result_,
                       Pair{down.stride, across.stride}, Pair{down.dilation - 1, across.dilation - 1},
                       Pair{down.before, across.before}, Pair{down.after, across.after});
    };
    const auto forward =
        describe(primitive_describer<dnnl::convolution_forward>(), dnnl::prop_kind::forward_training);
    if (!forward) return;
    if (problem.wanted == ConvPart::result) {
      adopt(forward, problem.wanted);
    } else if (problem.wanted == ConvPart::image) {
      adopt(describe(primitive_describer<dnnl::convolution_backward_data>(forward)), problem.wanted);
    } else {
      adopt(describe(primitive_describer<dnnl::convolution_backward_weights>(forward)), problem.wanted);
    }
  }

  bool usable() const { return static_cast<bool>(convolution_.primitive); }

  void run(const ConvProblem& problem) const {
    dnnl::stream stream(dnnl_engine());
    const dnnl::memory image(image_, dnnl_engine(), problem.image.data);
    const dnnl::memory filter(filter_, dnnl_engine(), problem.filter.data);
    const dnnl::memory result(result_, dnnl_engine(), problem.result.data);
    const DnnlBuffer buffer(packed_filter_);
    const dnnl::memory& packed = buffer.memory();
    if (problem.wanted == ConvPart::filter) {
      convolution_.run(stream,
                       {{DNNL_ARG_SRC, image}, {DNNL_ARG_DIFF_WEIGHTS, packed}, {DNNL_ARG_DIFF_DST, result}});
      return reorder_.run(stream, {{DNNL_ARG_FROM, packed}, {DNNL_ARG_TO, filter}});
    }
    reorder_.run(stream, {{DNNL_ARG_FROM, filter}, {DNNL_ARG_TO, packed}});
    const bool forward = problem.wanted == ConvPart::result;
    convolution_.run(stream, {{forward ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, image},
                              {DNNL_ARG_WEIGHTS, packed},
                              {forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, result}});
  }

 private:
  using Tag = dnnl::memory::format_tag;

  static DnnlLayout image_layout(const Shape& nhwc) {
    return {{nhwc[0], nhwc[3], nhwc[1], nhwc[2]}, dnnl::memory::data_type::f32, Tag::nhwc};
  }
  static DnnlLayout filter_layout(const ConvProblem& problem, Tag tag) {
    const Shape& hwio = problem.filter.shape;
    const std::int64_t groups = problem.groups();
    const dnnl::memory::dims grouped = {groups, hwio[3] / groups, hwio[2], hwio[0], hwio[1]};
    return {{grouped.begin() + (groups == 1 ? 1 : 0), grouped.end()}, dnnl::memory::data_type::f32, tag};
  }

  // The reference implementation is far slower than our own patches.
  void adopt(const dnnl::primitive_desc& chosen, ConvPart wanted) {
    if (!chosen || std::string_view(chosen.impl_info_str()).starts_with("ref")) return;
    const bool unpacks = wanted == ConvPart::filter;
    packed_filter_ = unpacks ? chosen.diff_weights_desc(0) : chosen.weights_desc(0);
    const dnnl::reorder::primitive_desc reorder(dnnl_engine(), unpacks ? packed_filter_ : filter_,
                                                dnnl_engine(), unpacks ? filter_ : packed_filter_,
                                                shareable_attributes());
    reorder_ = {dnnl::reorder(reorder), reorder.scratchpad_desc()};
    convolution_ = {dnnl::primitive(chosen), chosen.scratchpad_desc()};
  }

  DnnlLayout image_, result_, filter_, packed_filter_;
  DnnlStep convolution_, reorder_;
};

// The plans that were used most recently.
class ConvPlanCache {
 public:
  // Null if it is new, and memory is too short to make it.
  std::shared_ptr<const ConvPlan> plan_for(const ConvProblem& problem, int threads) {
    const Key key = key_of(problem, threads);
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      if (!onednn_has_room()) return nullptr;
      entries_.push_front({key, std::make_shared<const ConvPlan>(problem)});
      if (entries_.size() > capacity) entries_.pop_back();
    }
    return entries_.front().plan;
  }

 private:
  static constexpr std::size_t capacity = 512;
  using Key = std::array<std::int64_t, 18>;
  struct Entry {
    Key key;
    std::shared_ptr<const ConvPlan> plan;
  };

  // A primitive divides its work among the threads when it is made.
  static Key key_of(const ConvProblem& problem, int threads) {
    Key key{threads, static_cast<std::int64_t>(problem.wanted)};
    auto next = key.begin() + 2;
    for (const View* part : {&problem.image, &problem.filter})
      next = std::ranges::copy(part->shape, next).out;
    for (const WindowAxis& axis : {problem.window.height, problem.window.width}) {
      for (const std::int64_t value : {axis.stride, axis.dilation, axis.before, axis.after}) *next++ = value;
    }
    return key;
  }

  std::mutex mutex_;
  std::list<Entry> entries_;
};

// oneDNN's kernels hold offsets in 32 bits, and unroll the window.
bool within_onednn_limits(const ConvProblem& problem) {
  constexpr std::int64_t most_bytes = std::int64_t{1} << 30;
  constexpr std::int64_t longest_step = 256;
  const auto modest = [](const WindowAxis& axis) {
    return std::max({axis.stride, axis.dilation, (axis.taps - 1) * axis.dilation}) <= longest_step;
  };
  return std::max({problem.image.bytes(), problem.filter.bytes(), problem.result.bytes()}) <= most_bytes &&
         modest(problem.window.height) && modest(problem.window.width);
}

// The shapes on which guard pages catch oneDNN outside its buffers.
bool onednn_is_wrong_on(const ConvProblem& problem) {
  const auto& [down, across] = problem.window;
  // Version 3 reads past the image, and can be wrong, where a tall window gives a single column.
  if (problem.result.shape[2] == 1 && across.taps == 1 && down.taps > 1) return true;
  // It writes past the room into which it gathers the pixels that a strided 1x1 window visits.
  if (problem.wanted == ConvPart::filter)
    return down.taps * across.taps == 1 && down.stride * across.stride > 1;
  // Above 512 outputs it sums in several passes, and then reads the image back in whole vectors.
  return problem.wanted == ConvPart::image && problem.filter.shape[2] % 16 != 0 &&
         problem.filter.shape[3] / problem.groups() > 512;
}

}  // namespace

bool onednn_convolve(const ConvProblem& problem, int threads) {
  if (!onednn_in_use() || !within_onednn_limits(problem) || onednn_is_wrong_on(problem)) return false;
  const ForkBarrier barrier;
  const LibraryTeam team(threads);
  try {
    static auto* const cache = new ConvPlanCache;
    const std::shared_ptr<const ConvPlan> plan = cache->plan_for(problem, team.size());
    if (plan == nullptr || !plan->usable()) return false;
    plan->run(problem);
    return true;
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) fail<OutOfMemory>("oneDNN ran out of memory");
    fail<DeviceError>("oneDNN's convolution failed: {}", error.what());
  } catch (const std::bad_alloc&) {
    fail<OutOfMemory>("oneDNN ran out of memory");
  }
}

#else

bool onednn_convolve(const ConvProblem& /*problem*/, int /*threads*/) { return false; }

#endif

}  // namespace tape::detail::cpu

#include <array>

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/onednn_plans.h"

namespace tape::detail::cpu {

#ifdef TAPE_WITH_ONEDNN

namespace {

// One convolution, with the reordering of its filter between HWIO and the layout that oneDNN chose.
class ConvPlan {
 public:
  using Key = std::array<std::int64_t, 18>;
  static Key key_of(const ConvProblem& problem) {
    Key key{problem.is_bfloat16() ? 1 : 0, static_cast<std::int64_t>(problem.wanted)};
    auto next = key.begin() + 2;
    for (const View* part : {&problem.image, &problem.filter})
      next = std::ranges::copy(part->shape, next).out;
    for (const WindowAxis& axis : {problem.window.height, problem.window.width}) {
      for (const std::int64_t value : {axis.stride, axis.dilation, axis.before, axis.after}) *next++ = value;
    }
    return key;
  }

  explicit ConvPlan(const ConvProblem& problem)
      : image_(image_layout(problem.image.shape, problem.image.dtype)),
        result_(image_layout(problem.result.shape, problem.result.dtype)),
        filter_(
            filter_layout(problem, problem.filter.dtype, problem.groups() == 1 ? Tag::hwio : Tag::hwigo)) {
    const WindowAxis down = problem.window.height, across = problem.window.width;
    const auto describe = [&](ConvPart written, auto describer, auto... front) {
      using Pair = dnnl::memory::dims;
      const auto dtype = [&](ConvPart part) {
        return problem.is_bfloat16() && part != written ? DType::bfloat16 : DType::float32;
      };
      return describer(front..., dnnl::algorithm::convolution_direct,
                       image_layout(problem.image.shape, dtype(ConvPart::image)),
                       filter_layout(problem, dtype(ConvPart::filter), Tag::any),
                       image_layout(problem.result.shape, dtype(ConvPart::result)),
                       Pair{down.stride, across.stride}, Pair{down.dilation - 1, across.dilation - 1},
                       Pair{down.before, across.before}, Pair{down.after, across.after});
    };
    const auto forward = describe(ConvPart::result, primitive_describer<dnnl::convolution_forward>(),
                                  dnnl::prop_kind::forward_training);
    if (!forward) return;
    if (problem.wanted == ConvPart::result) {
      adopt(forward, problem.wanted);
    } else if (problem.wanted == ConvPart::image) {
      adopt(describe(problem.wanted, primitive_describer<dnnl::convolution_backward_data>(forward)),
            problem.wanted);
    } else {
      adopt(describe(problem.wanted, primitive_describer<dnnl::convolution_backward_weights>(forward)),
            problem.wanted);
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

  static DnnlLayout image_layout(const Shape& nhwc, DType dtype) {
    return {{nhwc[0], nhwc[3], nhwc[1], nhwc[2]}, dnnl_type(dtype), Tag::nhwc};
  }
  static DnnlLayout filter_layout(const ConvProblem& problem, DType dtype, Tag tag) {
    const Shape& hwio = problem.filter.shape;
    const std::int64_t groups = problem.groups();
    const dnnl::memory::dims grouped = {groups, hwio[3] / groups, hwio[2], hwio[0], hwio[1]};
    return {{grouped.begin() + (groups == 1 ? 1 : 0), grouped.end()}, dnnl_type(dtype), tag};
  }

  void adopt(const dnnl::primitive_desc& chosen, ConvPart wanted) {
    if (!is_fast(chosen)) return;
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

// The shapes on which guard pages catch oneDNN outside its buffers, or on which it is wrong.
bool onednn_is_wrong_on(const ConvProblem& problem) {
  const auto& [down, across] = problem.window;
  // Version 3 reads past the image, and can be wrong, where a tall window gives a single column.
  if (problem.result.shape[2] == 1 && across.taps == 1 && down.taps > 1) return true;
  // In bfloat16 the filter's gradient can be wrong where a strided window gives a single column.
  if (problem.is_bfloat16() && problem.wanted == ConvPart::filter && problem.result.shape[2] == 1 &&
      across.stride > 1)
    return true;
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
  return run_plan<ConvPlan>("convolution", problem, threads);
}

#else

bool onednn_convolve(const ConvProblem& /*problem*/, int /*threads*/) { return false; }

#endif

}  // namespace tape::detail::cpu

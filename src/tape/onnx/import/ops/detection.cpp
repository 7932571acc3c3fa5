// NonMaxSuppression works on the host, since the size of its result depends on the data.
#include <algorithm>
#include <array>
#include <numeric>

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {
namespace {

// In float32, so that an overlap which equals the threshold does so here too.
struct DetectionBox {
  std::array<float, 2> low, high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

std::vector<DetectionBox> detection_boxes(const Tensor& coordinates, bool are_centred) {
  const auto values = coordinates.to_vector<float>();
  std::vector<DetectionBox> boxes(values.size() / 4);
  for (std::size_t i = 0; i < boxes.size(); ++i) {
    for (const int axis : {0, 1}) {
      const float first = values[4 * i + axis];
      const float second = values[4 * i + 2 + axis];
      boxes[i].low[axis] = are_centred ? first - second / 2 : std::min(first, second);
      boxes[i].high[axis] = are_centred ? first + second / 2 : std::max(first, second);
    }
  }
  return boxes;
}

// Their intersection over their union.
float overlap(const DetectionBox& a, const DetectionBox& b) {
  const auto shared = [&](int axis) {
    return std::max(std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]), 0.0F);
  };
  const float both = shared(0) * shared(1);
  return both > 0 ? both / (a.area() + b.area() - both) : 0;
}

struct SuppressionLimits {
  std::int64_t most = 0;
  float overlap = 0;
  std::optional<float> score;
};

// Best first, and the first of equals. A score that is NaN is never picked.
Ints surviving_boxes(std::span<const DetectionBox> boxes, std::span<const float> scores,
                     const SuppressionLimits& limits) {
  Ints candidates(boxes.size());
  std::iota(candidates.begin(), candidates.end(), 0);
  std::erase_if(candidates, [&](std::int64_t i) {
    return std::isnan(scores[i]) || (limits.score && scores[i] <= *limits.score);
  });
  std::ranges::sort(candidates, {}, [&](std::int64_t i) { return std::pair(-scores[i], i); });
  Ints kept;
  for (const std::int64_t i : candidates) {
    if (std::ssize(kept) >= limits.most) break;
    const auto suppresses = [&](std::int64_t better) {
      return overlap(boxes[i], boxes[better]) > limits.overlap;
    };
    if (std::ranges::none_of(kept, suppresses)) kept.push_back(i);
  }
  return kept;
}

Kernel build_non_max_suppression(NodeReader& node) {
  return [are_centred = node.flag("center_point_box")](Arguments& in) {
    if (in[1].rank() != 3 || in[0].shape() != Shape{in[1].dim(0), in[1].dim(2), 4})
      fail("boxes of shape {} do not fit scores of shape {}", in[0].shape(), in[1].shape());
    const auto is_given = [&](std::size_t i) { return in.has(i) && in[i].size() > 0; };
    SuppressionLimits limits;
    if (is_given(2)) limits.most = in.integer(2);
    if (is_given(3)) limits.overlap = in.scalar(3).item<float>();
    if (is_given(4)) limits.score = in.scalar(4).item<float>();
    if (std::isnan(limits.overlap) || limits.overlap < 0 || limits.overlap > 1)
      fail("the threshold of overlap is {}, but must be in [0, 1]", limits.overlap);

    const std::vector<DetectionBox> boxes = detection_boxes(in[0], are_centred);
    const auto scores = in[1].to_vector<float>();
    const std::int64_t classes = in[1].dim(1);
    const std::int64_t count = in[1].dim(2);
    Ints picked;
    for (std::int64_t row = 0; row * count < std::ssize(scores); ++row) {
      const std::int64_t image = row / classes;
      for (const std::int64_t box : surviving_boxes(std::span(boxes).subspan(image * count, count),
                                                    std::span(scores).subspan(row * count, count), limits))
        picked.insert(picked.end(), {image, row % classes, box});
    }
    return from_span(picked, {picked.size() / 3, 3});
  };
}

}  // namespace

std::span<const OpSpec> detection_ops() {
  static constexpr OpSpec table[] = {
      {"NonMaxSuppression", "xx|sss", OpKind::discrete, build_non_max_suppression},
  };
  return table;
}

}  // namespace tape::detail::importer

// Random programs of ops, on tensors of small and changing shapes.
#pragma once

#include <algorithm>
#include <random>

#include "support/checks.h"

namespace tape::testing {

// A function of three float64 tensors that the seed alone decides, so each call runs the same ops.
class RandomProgram {
 public:
  // With `reuses`, a value's last use gives its buffer away. Without, every value is held to the end.
  static MultiFunction make(unsigned seed, int steps, bool reuses) {
    return [=](const Tensors& inputs) { return RandomProgram(seed, reuses, inputs, 0).run(steps); };
  }

  static Tensors inputs(unsigned seed) {
    Rng rng(seed);
    return {rng.normal({3, 2}, DType::float64), rng.normal({2, 1, 3}, DType::float64),
            rng.normal({4}, DType::float64)};
  }

 private:
  RandomProgram(unsigned seed, bool reuses, Tensors inputs, int depth)
      : random_(seed), reuses_(reuses), depth_(depth), live_(std::move(inputs)) {}

  Tensors run(int steps) {
    for (int i = 0; i < steps; ++i) {
      const int kind = below(depth_ < 2 ? 11 : 10);
      Tensor x = take();
      if (x.rank() == 0 || x.rank() > 3 || x.size() > 40) x = shaped_like({2, 3}, std::move(x));
      live_.push_back(kind < 3    ? view(std::move(x))
                      : kind < 6  ? arithmetic(std::move(x))
                      : kind < 8  ? indexing(std::move(x))
                      : kind < 10 ? mixing(std::move(x))
                                  : nested(x));
      if (!reuses_) held_.push_back(live_.back());
    }
    return std::move(live_);
  }

  int below(std::int64_t bound) { return static_cast<int>(random_() % bound); }

  // Favours the newest value, which makes the program deep.
  Tensor take() {
    const auto place = live_.begin() + (below(2) == 0 ? below(std::ssize(live_)) : std::ssize(live_) - 1);
    Tensor x = *place;
    if (below(2) == 0 && live_.size() > 2) live_.erase(place);
    return x;
  }

  static Tensor shaped_like(const Shape& shape, Tensor x) {
    if (x.shape() == shape) return x;
    std::int64_t size = 1;
    for (const std::int64_t extent : shape) size *= extent;
    const std::int64_t missing = size - x.size();
    x = reshape(std::move(x), {-1});
    return reshape(missing > 0 ? pad(x, {{0, missing}}, PadMode::wrap) : slice(std::move(x), 0, 0, size),
                   shape);
  }

  Tensor indices_below(std::int64_t bound, const Shape& shape) {
    return Rng(random_()).integers(shape, 0, bound);
  }

  Tensor view(Tensor x) {
    const int axis = below(x.rank());
    const std::int64_t extent = x.dim(axis), start = below(extent);
    switch (below(7)) {
      case 0: return transpose(std::move(x));
      case 1: return reshape(std::move(x), {-1, extent});
      case 2: return slice(std::move(x), axis, start, extent, 1 + below(2));
      case 3: return flip(std::move(x), axis);
      case 4: return unstack(x, axis)[start];
      case 5: return roll(x, start, axis);
      default: {
        std::vector<std::int64_t> wider(x.shape().begin(), x.shape().end());
        wider.insert(wider.begin(), 2);
        return broadcast_to(std::move(x), wider);
      }
    }
  }

  // Smooth, and slow to grow, so that finite differences can judge long programs.
  Tensor arithmetic(Tensor x) {
    const int kind = below(12);
    if (kind < 5) return std::array{tanh, sin, sigmoid, gelu, softplus}[kind](std::move(x));
    if (kind == 5)
      return sin(x * std::move(x));  // NOLINT(bugprone-use-after-move): one tensor as both operands
    const Shape shape = below(2) == 0 ? x.shape() : Shape{x.dim(-1)};
    Tensor y = shaped_like(shape, take());
    switch (kind) {
      case 6: return x += std::move(y);
      case 7: return std::move(y) - std::move(x);
      case 8: return tanh(std::move(x)) * std::move(y);
      case 9: return std::move(x) / (2 + cos(std::move(y)));
      case 10: return pow(1.5 + sin(std::move(x)), tanh(std::move(y)));
      default: {
        const Tensor condition = indices_below(2, x.shape()) > 0;
        return where(condition, std::move(x), std::move(y));
      }
    }
  }

  Tensor indexing(Tensor x) {
    const int axis = below(x.rank());
    const Tensor rows = indices_below(x.dim(0), {1 + below(3)});
    const Tensor updates = shaped_like(gather(stop_gradient(x), rows).shape(), take());
    switch (below(9)) {
      case 0: return gather(x, indices_below(x.dim(axis), {3}), axis);
      case 1: return scatter_add(std::move(x), rows, updates);
      case 2: return scatter_update(std::move(x), rows, updates);
      case 3:
        // NOLINTNEXTLINE(bugprone-use-after-move): valid in either order of evaluation
        return tensor_scatter_sub(std::move(x), expand_dims(rows, 1), sin(gather(x, rows)));
      // The offsets keep copies of one value from tying.
      case 4:
        return tensor_scatter_max(std::move(x), expand_dims(rows, 1),
                                  updates + Rng(random_()).normal(updates.shape(), DType::float64));
      case 5: return segment_mean(updates, rows, x.dim(0)) + x;
      case 6: return concat({x, shaped_like(x.shape(), updates), x}, axis);
      case 7: return pad(x, Paddings(x.rank(), {1, 0}), mean(updates));
      default: return take_along_axis(x, indices_below(x.dim(axis), x.shape()), axis);
    }
  }

  Tensor mixing(Tensor x) {
    const int axis = below(x.rank());
    switch (below(10)) {
      case 0: return mean(x, axis, below(2) == 0);
      case 1: return logsumexp(x, axis);
      case 2: return softmax(std::move(x), axis);
      case 3: return log_softmax(std::move(x), axis);
      case 4: return cumsum(x, axis) / 2;
      case 5: return cumprod(cos(std::move(x)), axis);
      case 6: return layer_norm(x, mean(take()), 0, 0.5);
      case 7: return softmax_cross_entropy(x, indices_below(x.dim(-1), sum(stop_gradient(x), -1).shape()));
      case 8: return einsum("...i,...i->...", {tanh(x), shaped_like(x.shape(), take())});
      default: return matmul(tanh(x), shaped_like({x.dim(-1), 2}, take()));
    }
  }

  // A shorter program, under a tape, an accumulator, recompute or custom_op of its own.
  Tensor nested(const Tensor& x) {
    const MultiFunction inner = [seed = random_(), reuses = reuses_, depth = depth_](const Tensors& in) {
      return Tensors{RandomProgram(seed, reuses, in, depth + 1).run(3).back()};
    };
    const Tensor y = take();
    const Function of_x = [&](const Tensor& v) { return inner({v, y})[0]; };
    switch (below(4)) {
      case 0: return grad([&](const Tensor& v) { return mean(sin(of_x(v))); })(x);
      case 1: return jvp(of_x, x, cos(x)).second;
      case 2: return recompute(inner, {x, y})[0];
      default:
        return custom_op("nested", {x, y}, inner,
                         [inner](const Tensors& g, Tensors in, const Tensors& /*out*/) {
                           for (Tensor& input : in) input = reshape(input, input.shape());
                           GradientTape tape;
                           tape.watch(in);
                           return tape.gradient(inner(in), in, {g, Unconnected::none});
                         })[0];
    }
  }

  std::mt19937 random_;
  bool reuses_;
  int depth_;
  Tensors live_, held_;
};

}  // namespace tape::testing

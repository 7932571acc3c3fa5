// Random steps with state, on tensors that are too large for the registers as often as not.
#pragma once

#include <tape/nn.h>

#include <random>

#include "support/checks.h"

namespace tape::testing {

// The seed alone decides the ops. Two of them with one seed start from equal state.
class RandomStep {
 public:
  // Without `rounds`, there is no sum or product, whose order compiled code may change.
  RandomStep(unsigned seed, DType dtype, bool rounds)
      : seed_(seed),
        dtype_(dtype),
        rounds_(rounds),
        shape_{std::array{2, 5, 17, 33, 70}[seed % 5], std::array{1, 3, 8, 19, 64, 150, 260}[seed % 7]},
        rng_(seed),
        weights_{Variable(rng_.normal(shape_, dtype)), Variable(rng_.normal(shape_, dtype))},
        table_(rng_.normal(shape_, dtype), {.trainable = false}),
        adam_(weights_, {.learning_rate = 0.01, .epsilon = 0.1}) {}

  Tensors inputs(unsigned call) const {
    Rng rng(1000 + call);
    const Tensor special = cast(tensor({0.0, -0.0, 1.0}), dtype_);
    const Tensor x = where(rng.bernoulli(shape_, 0.1), gather(special, rng.integers(shape_, 0, 3)),
                           rng.normal(shape_, dtype_));
    return {x, rng.normal({shape_[1]}, dtype_), rng.integers({2 * shape_[0]}, 0, shape_[0])};
  }

  Tensors state() const {
    Tensors all = {weights_[0].value(), weights_[1].value(), table_.value(), rng_.state()};
    for (const auto& entry : adam_.state()) all.push_back(entry.second);
    return all;
  }

  Tensors operator()(const Tensors& in) {
    random_.seed(seed_);
    GradientTape tape;
    Tensors live = {in[0], weights_[0], weights_[1]};
    for (unsigned i = 0; i < 6 + seed_ % 23; ++i) {
      const Tensor x = live[live.size() - 1 - below(2)];
      const Tensor y = live[below(std::ssize(live))];
      const int kind = below(rounds_ ? 10 : 8);
      live.push_back(kind < 4   ? arithmetic(x, y, in[1])
                     : kind < 6 ? rearranged(x, y)
                     : kind < 8 ? stateful(x, y, in[2])
                                : summed(x, y));
    }
    Tensors results = {live.back(), live[below(std::ssize(live))], transpose(live[below(std::ssize(live))])};
    adam_.apply(tape.gradient(live.back(), weights_, {{cos(in[0])}, Unconnected::zero}));
    if (below(3) == 0) results.push_back(weights_[0] * 2);
    return results;
  }

 private:
  int below(std::int64_t bound) { return static_cast<int>(random_() % bound); }

  Tensor arithmetic(const Tensor& x, const Tensor& y, const Tensor& row) {
    switch (below(10)) {
      case 0: return std::array{tanh, sin, sigmoid, gelu, relu}[below(5)](x);
      case 1: return 0.5 * (x + y);
      case 2: return row - x * 0.7;
      case 3: return sin(x * y);
      case 4: return x / (2 + square(y));
      case 5: return where(x > row, x, -y);
      case 6: return clip(x, -1, 1) * stop_gradient(slice(y, 1, 0, 1));
      case 7: return cast(sqrt(abs(cast(x, DType::float64)) + 1), dtype_);
      case 8: return x * x / (1 + abs(x));
      default: return maximum(x, y) - cast(cast(floor(y), DType::int32) * 2 > 0, dtype_);
    }
  }

  Tensor rearranged(const Tensor& x, const Tensor& y) {
    const int axis = below(2);
    const std::int64_t extent = shape_[axis], cut = below(extent);
    switch (below(8)) {
      case 0: return concat({tanh(slice(x, axis, cut, extent)), 0.5 * slice(y, axis, 0, cut)}, axis);
      case 1: return slice(concat({sin(x), y, sin(x)}, axis), axis, cut, cut + extent);
      case 2: return reshape(transpose(x), shape_);
      case 3: return transpose(tanh(transpose(x))) + flip(y, axis);
      case 4: return pad(cos(slice(x, 0, 1, shape_[0])), {{0, 1}, {0, 0}}, 0.25);
      case 5: return unstack(stack({x * 2, y - 1}, axis), axis)[below(2)];
      case 6: return slice(slice(pad(sin(x), {{1, 2}, {2, 1}}), 0, 2, -1), 1, 1, -2);
      default: return x.at(below(shape_[0])).set(y[0]);
    }
  }

  Tensor stateful(const Tensor& x, const Tensor& y, const Tensor& rows) {
    switch (below(9)) {
      case 7: {
        const Tensor old = table_ * 0.5;
        table_.assign(flip(y, below(2)));
        return old + table_;
      }
      case 8: return x + broadcast_to(table_, {40, shape_[0], shape_[1]})[below(40)];
      case 0: table_.assign(0.5 * (table_ + x)); return x - table_;
      case 1: table_.scatter_add(rows, 0.1 * gather(y, flip(rows, 0))); return x + table_;
      case 2: table_.scatter_update(slice(rows, 0, 0, 1), slice(x, 0, 0, 1)); return x * tanh(table_);
      case 3: return dropout(x, 0.25, rng_) * 0.75;
      case 4: return x + 0.1 * rng_.normal(shape_, dtype_);
      case 5: return 0.3 * scatter_add(x, rows, gather(y, flip(rows, 0)));
      default: table_.assign_sub(0.1 * x); return sin(y);
    }
  }

  Tensor summed(const Tensor& x, const Tensor& y) {
    const int axis = below(2);
    switch (below(7)) {
      case 0: return x - mean(x * y, axis, true);
      case 1: return x - max(sin(y), axis, true) * mean(x);
      case 2: return softmax(x, axis) + y;
      case 3: return tanh(matmul(matmul(x, transpose(y)) / shape_[1], y) / shape_[0]);
      case 4: return tanh(relu(matmul(x, matmul(transpose(y), x) / shape_[0]) + y[0]) / shape_[1]);
      case 5:
        return recompute([](const Tensors& in) { return Tensors{tanh(in[0]) * sin(in[1])}; }, {x, y})[0];
      default: return x * cos(sum(y, axis, true) / shape_[axis]);
    }
  }

  unsigned seed_;
  DType dtype_;
  bool rounds_;
  Shape shape_;
  Rng rng_;
  Variables weights_;
  Variable table_;
  optim::Adam adam_;
  std::mt19937 random_;
};

}  // namespace tape::testing

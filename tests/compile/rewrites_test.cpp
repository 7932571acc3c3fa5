// The passes that rewrite ops as others: short axes, stencils, logsumexp and outer products.
#include <tape/functional.h>

#include <random>

#include "compile/steps.h"
#include "kernels/hard_conditions.h"

namespace {

// The seed alone decides the ops, which keep a shape of [b, n, p, q].
Tensors random_work_on_points(unsigned seed, const Tensors& in) {
  std::mt19937 random(seed);
  const auto below = [&](std::int64_t bound) { return static_cast<int>(random() % bound); };
  const Shape shape = in[0].shape();
  Tensors live = {in[0], sin(in[0] - in[1])};
  const auto next = [&](const Tensor& x, const Tensor& y) -> Tensor {
    const int axis = below(4);
    const std::int64_t extent = shape[axis], cut = below(extent);
    switch (below(12)) {
      case 0: return x / sqrt(1 + sum(square(y), axis, true));
      case 1: return x - expand_dims(mean(x * y, axis), axis);
      case 2: return x * cos(max(y, {-2, -1}, true));
      case 3: return concat({slice(x, axis, cut, extent), 0.5 * slice(y, axis, 0, cut)}, axis);
      case 4: return tanh(x * slice(y, axis, cut, cut + 1));
      case 5: return x.at(indexing::Range(), indexing::Range(), below(shape[2])).add(sum(y, 2) / 4);
      case 6: return where(x > in[1], x, flip(y, axis));
      case 7: return reshape(sin(reshape(x, {-1})), shape) - y;
      case 8: return x - expand_dims(logsumexp(y, axis), axis);
      case 9: return tanh(matmul(matmul(x, transpose(y, {0, 1, 3, 2})), x) / 8);
      case 10: return x + slice(pad(y, {{0, 0}, {1, 0}, {0, 0}, {0, 0}}), 1, 0, -1) - roll(y, 1, axis);
      default: return stack(unstack(x, axis), axis) * cast(cast(y, DType::float32) > 0, x.dtype());
    }
  };
  for (unsigned i = 0; i < 5 + seed % 11; ++i) {
    const Tensor other = live[below(std::ssize(live))];
    live.push_back(next(Tensor(live.back()), other));
  }
  return {live.back(), sum(live[below(std::ssize(live))], -1)};
}

}  // namespace

TEST_CASE("pairs of points are worked on with their coordinates first", "[compile][passes]") {
  const MultiFunction energy = [](const Tensors& in) {
    return Tensors{sum(exp(-sum(square(expand_dims(in[0], 1) - in[0]), 2)))};
  };
  const Tensor points = Rng(1).normal({67, 3}, DType::float64);
  const std::string steps = checked_steps(with_its_gradients(energy), {points}, 1e-12);
  CHECK(steps_with(steps, "[3, 67, 67]") > 0);
  CHECK(steps_with(steps, "[67, 67, 3]") == 0);
  // Alone, one op would gain less than turning its input and its result costs.
  const MultiFunction scaled = [](const Tensors& in) { return Tensors{in[0] * slice(in[0], 1, 0, 1)}; };
  CHECK(steps_with(checked_steps(scaled, {points}), "[67, 3]") == 1);
}

TEST_CASE("random work on short axes gives eager's results", "[compile][passes]") {
  int moved = 0;
  for (unsigned seed = 0; seed < 80; ++seed) {
    INFO(seed);
    const bool shrinks = seed % 2 == 1;
    const WithThresholds thresholds(shrinks ? shrunk_thresholds(seed) : detail::usual_thresholds);
    const Shape shape =
        shrinks ? Shape{2, 7, 1 + seed / 2 % 2, 2} : Shape{1 + seed % 3, 37, 1 + seed / 2 % 3, 3};
    Rng rng(seed);
    const Tensors inputs = {layouts[seed % layouts.size()](rng.normal(shape, DType::float64)),
                            rng.normal({shape[1], 1, 1}, DType::float64)};
    const MultiFunction work = [seed](const Tensors& in) { return random_work_on_points(seed, in); };
    const std::string steps = checked_steps(with_its_gradients(work), inputs, 1e-10);
    moved += steps_with(steps, ", " + std::to_string(shape[0]) + ", " + std::to_string(shape[1]) + "]") > 0
                 ? 1
                 : 0;
  }
  CHECK(moved > 20);
}

TEST_CASE("a stencil's gradient is added in one loop, with eager's bits", "[compile][passes]") {
  using indexing::Range;
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const MultiFunction plate = [](const Tensors& in) {
    const Tensor p = pad(sin(in[0]), {{1, 1}, {2, 0}});
    return Tensors{
        sin(p(Range(0, -2), Range(1, -1)) + p(Range(2), Range(1, -1)) - p(Range(1, -1), Range(2)))};
  };
  const MultiFunction line = [](const Tensors& in) {
    const Tensor& u = in[0];
    return Tensors{u(Range(2)) * u(Range(1, -1)) - 3 * u(Range(0, -2)), u * u};
  };
  const MultiFunction zeros_stay_negative = [](const Tensors& in) {
    const Tensor piece = in[0](Range(2)) * 2;
    return Tensors{(-0.0 * abs(in[0])).at(Range(1, -1)).add(piece).at(Range(2)).add(piece)};
  };
  Rng rng(1);
  for (const Shape& shape : {Shape{29, 31}, Shape{131, 143}}) {
    const Tensors inputs = {rng.normal(shape, dtype)};
    for (const MultiFunction& function :
         {with_its_gradients(plate), with_its_gradients(line), zeros_stay_negative})
      CHECK(steps_with(checked_steps(function, inputs), "update_region") == 0);
  }
}

TEST_CASE("short rolls are windows of one copy, in the gradient too", "[compile][passes]") {
  const DType dtype = GENERATE(DType::bfloat16, DType::float32, DType::float64);
  const MultiFunction diffuse = [](const Tensors& in) {
    Tensor u = sin(in[0]);
    for (int step = 0; step < 2; ++step)
      u = 0.2 * (roll(u, 1, 0) + roll(u, -2, 0) + roll(u, 2, -1) + roll(u, -1, -1)) - u * u;
    return Tensors{u * in[0]};  // or the last step's gradient would be a constant
  };
  Rng rng(1);
  for (const Shape& shape : {Shape{301}, Shape{17, 19}, Shape{23, 64}, Shape{131, 143}, Shape{16, 3, 37}}) {
    for (const auto layout : layouts) {
      const Tensors inputs = {layout(rng.normal(shape, dtype))};
      INFO(dtype << ' ' << shape);
      CHECK(steps_with(checked_steps(diffuse, inputs), "concat") == 0);
      // The pieces of a 16-bit gradient are widened one by one, and so stay apart.
      const int patches = steps_with(checked_steps(with_its_gradients(diffuse), inputs), "update_region");
      CHECK((patches == 0 || dtype == DType::bfloat16));
    }
  }
}

TEST_CASE("what only looks like a short roll keeps its meaning", "[compile][passes]") {
  using indexing::Range;
  const MultiFunction f = [](const Tensors& in) {
    const Tensor& x = in[0];
    const Tensor y = x * 3, head = y(Range(0, 2)), tail = y(Range(2));
    const Tensor half_added = x.at(Range(0, -2)).add(tail);
    return Tensors{x + concat({tail, x(Range(0, 2))}, 0),
                   x + concat({tail, y(Range(1, 3))}, 0),
                   x + concat({head, tail}, 0),
                   x + roll(y, 20, 0) + roll(roll(y, 1, 0), 1, 1),
                   roll(y, -1, 1),
                   1 + concat({y(Range(2, -1)), head}, 0),
                   x.at(Range(0, -2)).add(y(Range(2))).at(Range(-2)).add(head) * half_added,
                   y.at(Range(0, -2)).set(tail).at(Range(-2)).add(head),
                   (-x).at(Range(1, -1)).add(tail).at(Range(-2)).add(head),
                   (x - 1).at(Range(0, -2)).add(tail).at(Range(-3, -1)).add(head),
                   (x - 2).at(Range(0, -1)).add(y(Range(-1))).at(Range(-1)).add(y(Range(0, 1))),
                   (x - 3).at(Range(-2)).add(head).at(Range(0, -2)).add(tail).at(Range(-2)).add(head)};
  };
  for (const DType dtype : {DType::int32, DType::float64})
    checked_steps(f, {cast(Rng(1).integers({41, 35}, -50, 50), dtype)});
}

TEST_CASE("an expanded logsumexp keeps the kernel's edges", "[compile][passes]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Tensor rows = cast(tensor<double>({{0, -50, -60},
                                           {1e30, 1e30, -1e30},
                                           {-infinity, -infinity, -infinity},
                                           {-infinity, 2, 1},
                                           {not_a_number, 1, 2},
                                           {infinity, 0, 1}}),
                           dtype);
  for (const std::int64_t copies : {1, 23}) {
    for (const int axis : {0, 1}) {
      const auto laid_out = [&](const Tensor& x) {
        return tile(axis == 0 ? transpose(x) : x, {axis == 0 ? 1 : copies, axis == 0 ? copies : 1});
      };
      const MultiFunction total = [axis](const Tensors& in) { return Tensors{logsumexp(in[0], axis)}; };
      CHECK(steps_with(checked_steps(total, {laid_out(rows)}, 1e-6), "logsumexp") == 0);
      CHECK(steps_with(checked_steps(with_its_gradients(total), {laid_out(slice(rows, 0, 0, 5))}, 1e-6),
                       "softmax") == 0);
      CHECK(near(compile(total)(Tensors{laid_out(rows)})[0][0] / (std::exp(-50) + std::exp(-60)), {1}, 1e-6));
    }
  }
}

TEST_CASE("an outer product joins the loop that follows it", "[compile][passes]") {
  const MultiFunction f = [](const Tensors& in) { return Tensors{tanh(matmul(in[0], in[1]))}; };
  Rng rng(1);
  CHECK(steps_with(checked_steps(f, {rng.normal({37, 1}), rng.normal({1, 41})}, 1e-6), "matmul") == 0);
  const Tensor a = rng.normal({5, 37, 1}), b = rng.normal({1, 41});
  for (const auto layout : layouts)
    CHECK(same(matmul(layout(a), layout(broadcast_to(b, {5, 1, 41}))), a * b));
}

TEST_CASE("small values are folded along their leading axes", "[compile][passes]") {
  const MultiFunction f = [](const Tensors& in) {
    return Tensors{sum(in[0], 0), max(sin(in[0]), 0), sum(in[0], {0, 1}), max(in[0], 1)};
  };
  for (const Shape& shape : {Shape{8, 1, 8}, Shape{7, 1, 9}, Shape{3, 4, 5}, Shape{1, 6, 5}, Shape{11, 1, 5}})
    checked_steps(f, {Rng(1).normal(shape, DType::float64)}, 1e-14);
}

TEST_CASE("small Concats and updates of slices take any layout", "[compile][passes]") {
  using indexing::Range;
  const DType dtype = GENERATE(DType::uint8, DType::int32, DType::float16, DType::float64);
  const MultiFunction f = [](const Tensors& in) {
    const Tensor& x = in[0];
    return Tensors{concat({x, flip(x, 0), x}, -1),
                   pad(x, {{1, 0}, {0, 2}}, 3),
                   x.at(Range(1, 3)).add(x(Range(0, 2))),
                   x.at(Range(), 2).set(x(Range(), 0)),
                   x.at(Range(), Range(1)).add(x(Range(), Range(0, -1))),
                   x.at(1, 1).add(7)};
  };
  for (const Shape& shape : {Shape{5, 41}, Shape{43, 3}}) {
    for (const auto layout : layouts) checked_steps(f, {layout(cast(Rng(1).integers(shape, 0, 50), dtype))});
  }
}

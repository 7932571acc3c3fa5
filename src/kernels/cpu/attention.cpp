// Shares attention's tiles among the threads. A pass first takes its products as they come. If that leaves
// NaN where keys are hidden, it runs again, and then leaves out the terms that have a factor of 0.
#include <array>
#include <atomic>
#include <cmath>

#include "kernels/cpu/attention_tiles.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/matmul.h"
#include "kernels/cpu/parallel.h"

namespace tape::detail::cpu {
namespace {

void fill_with_zeros(const View& x) {
  parallel_for(x.bytes(), x.size, [&](std::int64_t first, std::int64_t last) {
    std::fill(x.data + first, x.data + last, std::byte{0});
  });
}

bool holds_nan(Backend& backend, const View& x) {
  double highest = 0;
  backend.reduce(Reduction::maximum, x, AxisSet(Axes::all(), x.shape), View({{}, DType::float64}, &highest));
  return std::isnan(highest);
}

// Calls pass(zeros_absorb) once or twice. Some of the outputs may be null.
template <class Pass>
void run_attention_pass(Backend& backend, const AttentionProblem& problem, const View& result, Views outputs,
                        const Pass& pass) {
  for (const bool zeros_absorb : {false, true}) {
    for (const View* output : outputs) {
      if (output != nullptr) fill_with_zeros(*output);
    }
    if (result.size == 0 || problem.key.size == 0) return;
    pass(zeros_absorb);
    if (zeros_absorb || !problem.hides() ||
        std::ranges::none_of(outputs, [&](const View* x) { return x != nullptr && holds_nan(backend, *x); }))
      return;
  }
}

// Calls body(task, workspace) for each task. They differ in cost, so each thread takes the next that is left.
template <class Body>
void share_tiles(const AttentionTiles& tiles, std::int64_t tasks, std::int64_t work, const Body& body) {
  const std::int64_t parts = parallel_parts(tasks, work);
  const Scratch<std::byte> workspace(parts * tiles.workspace_bytes());
  std::atomic<std::int64_t> next = 0;
  parallel_for(parts, work, [&](std::int64_t part, std::int64_t /*last*/) {
    for (std::int64_t task = next++; task < tasks; task = next++)
      body(task, &workspace[part * tiles.workspace_bytes()]);
  });
}

// With few queries, reading the keys costs more than multiplying by them.
std::int64_t attention_work(const AttentionProblem& problem, const View& out) {
  const std::int64_t queries = out.shape[-2];
  return product_work(out.size / out.shape[-1] / queries * (queries + 8) *
                          problem.keys_before(queries, problem.key.shape[-2]),
                      problem.key.shape[-1] + out.shape[-1]);
}

// Entries of the batch that add to one gradient make a family, which one thread takes in order. With too few
// families, the blocks are dealt into stripes. In each round, every stripe of queries meets another stripe of
// keys, so no two threads add to the same rows.
void add_up_gradients(Backend& backend, const AttentionProblem& problem, const View& out, const View& notes,
                      const View& gradient, const AttentionGradients& wanted) {
  const std::array outputs = {wanted.query, wanted.key, wanted.value, wanted.bias};
  run_attention_pass(backend, problem, out, outputs, [&](bool zeros_absorb) {
    const int batch_rank = out.rank() - 2;
    AxisSet shared;
    for (int axis = 0; axis < batch_rank; ++axis) {
      if (std::ranges::any_of(outputs, [&](const View* x) { return x != nullptr && x->shape[axis] == 1; }))
        shared.insert(axis);
    }
    const std::int64_t members = reduced_count(out.shape, shared);
    const std::int64_t families = extent_product(out.shape, 0, batch_rank) / members;
    const Tensor means = allocate(out.with(with_extent(out.shape, out.rank() - 1, 1)));
    backend.reduce_products(Reduction::sum, gradient, out, AxisSet(-1, out.shape), impl_of(means));
    const AttentionTiles::Backward backward{gradient, impl_of(means), wanted};
    const AttentionTiles tiles(problem, out, notes, moved_to_end(shared, batch_rank), zeros_absorb,
                               &backward);

    const std::int64_t threads = available_threads();
    const bool has_one_bias = wanted.bias != nullptr && wanted.bias->shape[-1] * wanted.bias->shape[-2] == 1;
    const std::int64_t stripes = families % threads == 0 || families >= 4 * threads || has_one_bias
                                     ? 1
                                     : std::min({threads, tiles.query_blocks(), tiles.key_blocks()});
    for (std::int64_t round = 0; round < stripes; ++round) {
      share_tiles(tiles, families * stripes, 2 * attention_work(problem, out) / stripes,
                  [&](std::int64_t task, std::byte* workspace) {
                    const std::int64_t first = task / stripes * members;
                    for (std::int64_t entry = first; entry < first + members; ++entry) {
                      for (std::int64_t j = (task + round) % stripes; j < tiles.key_blocks(); j += stripes) {
                        for (std::int64_t i = task % stripes; i < tiles.query_blocks(); i += stripes)
                          tiles.backward(entry, i, j, workspace);
                      }
                    }
                  });
    }
  });
}

// Room in float64 for a gradient, if its elements are sums of many terms. Each entry of the batch that it
// serves gives it this many.
Tensor wide_total(const View* gradient, const View& out, std::int64_t terms_of_entry) {
  if (gradient == nullptr || gradient->size == 0 || gradient->dtype == DType::float64) return {};
  const int batch_rank = out.rank() - 2;
  const std::int64_t entries =
      extent_product(out.shape, 0, batch_rank) / extent_product(gradient->shape, 0, batch_rank);
  return entries * terms_of_entry > thresholds.longest_plain_segment
             ? allocate(gradient->with(DType::float64))
             : Tensor();
}

}  // namespace

void CpuBackend::attend(const AttentionProblem& problem, const View& out, const View& notes) {
  run_attention_pass(*this, problem, out, std::array{&out, &notes}, [&](bool zeros_absorb) {
    const AttentionTiles tiles(problem, out, notes, moved_to_end({}, out.rank() - 2), zeros_absorb);
    const std::int64_t blocks = tiles.query_blocks();
    share_tiles(tiles, extent_product(out.shape, 0, out.rank() - 2) * blocks, attention_work(problem, out),
                [&](std::int64_t task, std::byte* workspace) {
                  // Under a causal mask the last queries cost most, so they go first.
                  for (std::int64_t key_block = 0; key_block < tiles.key_blocks(); ++key_block)
                    tiles.forward(task / blocks, blocks - 1 - task % blocks, key_block, workspace);
                });
  });
}

void CpuBackend::attend_backward(const AttentionProblem& problem, const View& out, const View& notes,
                                 const View& gradient, const AttentionGradients& wanted) {
  const std::int64_t queries = std::max<std::int64_t>(out.shape[-2], 1);
  const std::int64_t keys = std::max<std::int64_t>(problem.key.shape[-2], 1);
  const auto [rows, columns] = attention_tile_sides(queries, keys);
  const bool sums_rows = wanted.bias != nullptr && wanted.bias->shape[-2] == 1;
  const bool sums_columns = wanted.bias != nullptr && wanted.bias->shape[-1] == 1;
  const std::array outputs = {wanted.query, wanted.key, wanted.value, wanted.bias};
  const std::array wide = {
      wide_total(wanted.query, out, keys / columns), wide_total(wanted.key, out, queries / rows),
      wide_total(wanted.value, out, queries / rows),
      wide_total(wanted.bias, out, (sums_rows ? queries : 1) * (sums_columns ? keys / columns : 1))};
  const auto total = [&](std::size_t i) { return wide[i].defined() ? &impl_of(wide[i]) : outputs[i]; };
  add_up_gradients(*this, problem, out, notes, gradient, {total(0), total(1), total(2), total(3)});
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (wide[i].defined()) copy(impl_of(wide[i]), *outputs[i]);
  }
}

}  // namespace tape::detail::cpu

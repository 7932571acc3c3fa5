// A Jacobian's rows are a backward pass, mapped over unit seeds. That pass is linear in its seed, so if there
// are fewer columns it is recorded once, and the columns are the rows of its own Jacobian. Neither way calls
// the user's function again.
#include "tape/autodiff/jacobian.h"

#include <bit>

#include "ops/slice.h"
#include "tape/autodiff/row_groups.h"
#include "tape/batch/batcher.h"
#include "tape/core/thresholds.h"
#include "tape/dispatch/tracing.h"

namespace tape {
namespace detail {
namespace {

// The backward passes from one target to one source. Without `batched`, each is one example.
class Passes {
 public:
  Passes(Recorder& tape, const Tensor& target, Source source, bool batched, Unconnected unconnected)
      : tape_(tape),
        target_(target),
        source_(std::move(source)),
        batch_axes_(batched ? 1 : 0),
        unconnected_(unconnected),
        survey_(tape.survey({{&target_, 1}, {&source_, 1}, {}, unconnected})) {}

  std::int64_t examples() const { return extent_product(target().shape, 0, batch_axes_); }
  std::int64_t rows() const { return extent_product(target().shape, batch_axes_, target().rank()); }
  std::int64_t columns() const { return extent_product(source().shape, batch_axes_, source().rank()); }

  Tensor gradient(const Tensor& seed, bool more_follow) const {
    return tape_.gradients({{&target_, 1}, {&source_, 1}, {&seed, 1}, unconnected_, more_follow})[0];
  }

  // [rows, examples, columns]
  Tensor all_rows() const {
    if (const std::optional<RowGroups> groups = sparse_groups())
      return groups->spread(summed_rows(groups->labels(target().device), groups->count()));
    return summed_rows(counting(rows(), target().device), rows());
  }

  bool columns_are_cheaper() const {
    constexpr std::int64_t extra_passes = 2;
    if (columns() + extra_passes >= rows() || !may_map() || !is_float(target().dtype)) return false;
    if (!survey_.calls_functions) return true;
    // Users' rules are tried first. A trace cannot see into them.
    if (this_thread.tracer != nullptr) return false;
    const Trial trial;
    const auto level = std::make_shared<MapLevel>(MapLevel::Purpose::trial, 2);
    some_rows(counting(rows(), target().device), 0, level, true);
    return !level->has_opaque_rule;
  }

  // [columns, examples, rows]. Undefined if rows may do better: a product's zeros do not absorb an infinite
  // tangent, and 16-bit tangents may overflow where the gradients would not.
  Tensor all_columns() const {
    GradientTape transposer({.watch_accessed_variables = false});
    const Tensor seed = constant(0, target());
    transposer.watch(seed);
    const Tensor pulled = gradient(seed, true);
    Tensor columns =
        Passes(recorder_of(transposer), pulled, seed, batch_axes_ > 0, Unconnected::zero).all_rows();
    if (this_thread.tracer == nullptr && !all_finite(columns) && all_finite(target_.tensor) &&
        (is_half(source().dtype) || any(is_nan(all_examples(columns))).item<bool>()))
      return {};
    end_tape();
    return columns;
  }

  // A pass from about half of the examples must leave the others alone, but for rounding. The half has no
  // period. The weights differ, or a softmax's gradient would cancel.
  void refuse_shared_source() const {
    if (examples() < 2 || survey_.has_effects || !is_float(target().dtype)) return;
    const Trial trial;
    const DeviceScope scope(target().device);
    const Tensor chosen = generate<bool>({examples(), 1}, [](std::span<bool> flags) {
      for (std::size_t i = 0; i < flags.size(); ++i) flags[i] = std::popcount(i) % 2 == 1;
    });
    const Tensor weights =
        cast(1.5 + sin(cast(counting(rows(), target().device), DType::float32)), target().dtype);
    const Tensor pulled = gradient(reshape(where(chosen, weights, 0), target().shape), true);
    const Tensor sizes = reshape(abs(widened(pulled)), {examples(), columns()});
    const double rounding = is_half(source().dtype) ? 0.05 : 1e-3;
    const Tensor holds = !(max(where(chosen, 0, sizes)) > rounding * max(sizes));
    checked(
        holds, holds,
        "one example's target depends on another's part of the source, so the examples share the source or "
        "affect each other; use jacobian, or vmap of grad for the gradient of each example");
  }

  // A request for nothing uses up a tape that is not persistent.
  void end_tape() const { tape_.gradients({}); }

 private:
  // A pass that is only looked at: no tape records it, and what users' rules assign is put back.
  struct Trial {
    Trial() = default;
    NoRecording unrecorded;
    Transaction uncommitted;
  };

  const TensorSpec& target() const { return spec_of(target_); }
  const TensorSpec& source() const { return spec_of(source_); }

  // Rules need some axes to spare. Ranks with other shapes must still agree on each collective.
  bool may_map() const {
    constexpr int spare_axes = 4;
    return survey_.highest_rank + spare_axes <= static_cast<int>(max_rank) && !survey_.has_effects;
  }

  std::int64_t rows_within(std::int64_t bytes_of_one) const {
    if (is_exporting()) return INT64_MAX / 2;
    std::int64_t budget = target().device == Device::cpu() ? thresholds.jacobian_chunk_bytes
                                                           : thresholds.device_jacobian_chunk_bytes;
    for (const Mapper* mapper = this_thread.mapper; mapper != nullptr; mapper = mapper->outer())
      budget /= std::max<std::int64_t>(mapper->level()->size, 1);
    return std::max<std::int64_t>(budget / std::max<std::int64_t>(bytes_of_one, 1), 1);
  }

  // None unless they save most of the passes, and most elements are left 0.
  std::optional<RowGroups> sparse_groups() const {
    const std::int64_t saving = thresholds.least_sparse_saving;
    if (batch_axes_ > 0 || is_exporting() || std::min(rows(), columns()) < saving * saving)
      return std::nullopt;
    RowGroups groups(tape_.dependences({{&target_, 1}, {&source_, 1}, {}, unconnected_}, columns() / saving));
    if (groups.count() == 0 || groups.count() > rows() / saving) return std::nullopt;
    return groups;
  }

  // For each label below `count`, the sum of the rows that have it.
  Tensor summed_rows(const Tensor& labels, std::int64_t count) const {
    // What a user's function holds is known only once it has run.
    std::int64_t chunk =
        survey_.calls_functions ? 2 : std::max<std::int64_t>(rows_within(survey_.gradient_bytes), 2);
    Tensor whole;
    for (std::int64_t first = 0; first < count;) {
      const auto level = std::make_shared<MapLevel>(MapLevel::Purpose::jacobian,
                                                    may_map() ? std::min(chunk, count - first) : 1);
      Tensor part = some_rows(labels, first, level, first + level->size < count);
      if (level->size == count) return part;
      if (first == 0) whole = filled(spec_of(part).with(with_extent(part.shape(), 0, count)), 0);
      whole = set_region(std::move(whole), {{Slice{0, first, level->size}}}, part);
      first += level->size;
      if (level->size > 1) chunk = rows_within(level->peak_bytes);
    }
    return whole;
  }

  Tensor some_rows(const Tensor& labels, std::int64_t first, const std::shared_ptr<MapLevel>& level,
                   bool more_follow) const {
    Tensor units =
        cast(expand_dims(counting(level->size, target().device) + first, 1) == labels, target().dtype);
    const auto row_for = [&](Tensor unit) {
      unit = broadcast_to(reshape(std::move(unit), dims_from(target().shape, batch_axes_)), target().shape);
      return reshape(gradient(unit, more_follow), {examples(), columns()});
    };
    if (level->size == 1) return expand_dims(row_for(std::move(units)), 0);
    Tensor row;
    {
      const Batcher inside(level);
      row = row_for(mapped_tensor(level, std::move(units)));
    }
    return examples_of(*level, row);
  }

  Recorder& tape_;
  Source target_, source_;
  int batch_axes_;
  Unconnected unconnected_;
  PassSurvey survey_;
};

}  // namespace

Tensor jacobian_on(Recorder& tape, const Tensor& target, const Source& source, bool batched,
                   Unconnected unconnected) {
  const TensorSpec& x = spec_of(source);
  if (batched && (target.rank() == 0 || x.rank() == 0 || target.dim(0) != x.shape[0])) {
    fail("shapes {} and {} must start with the same count of examples", target.shape(), x.shape);
  }
  const Shape shape = joined(dims_of(target.shape()), dims_from(x.shape, batched ? 1 : 0));
  const Passes passes(tape, target, source, batched, unconnected);
  if (element_count(shape) == 0) {
    passes.end_tape();
    return filled(x.with(shape), 0);
  }
  if (batched) passes.refuse_shared_source();
  const Tensor columns = passes.columns_are_cheaper() ? passes.all_columns() : Tensor();
  return reshape(columns.defined() ? move_axes(columns, 0, 2) : move_axes(passes.all_rows(), 0, 1), shape);
}

}  // namespace detail

Tensor GradientTape::jacobian(const Tensor& target, const detail::Source& source) {
  const detail::Call call("jacobian");
  return detail::jacobian_on(detail::recorder_of(*this), target, source, false, Unconnected::error);
}

Tensor GradientTape::batch_jacobian(const Tensor& target, const detail::Source& source) {
  const detail::Call call("batch_jacobian");
  return detail::jacobian_on(detail::recorder_of(*this), target, source, true, Unconnected::error);
}

}  // namespace tape

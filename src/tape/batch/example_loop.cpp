#include "tape/batch/example_loop.h"

#include "ops/support.h"
#include "tape/api/trace_error.h"

namespace tape::detail {
namespace {

// Any op makes a mapped tensor the present example.
void narrow_to_example(Tensor& x) {
  if (x.defined() && impl_of(x).mapped) x = identity(x);
}

constexpr const char* like_results =
    "in a vmap, the results of a custom op must be alike for all the examples";

}  // namespace

ExampleLoop::ExampleLoop() {
  for (Batcher* batcher = Batcher::innermost(); batcher != nullptr; batcher = batcher->outer_batcher()) {
    if (batcher->is_at_example()) continue;
    levels_.push_back({batcher, batcher->loop_});
  }
  for (const Covered& level : levels_) level.batcher->loop_ = this;
}

void ExampleLoop::widen_levels() {
  for (const Covered& level : levels_) {
    level.batcher->loop_ = level.earlier;
    level.batcher->example_.reset();
  }
}

void ExampleLoop::begin() {
  if (std::exchange(begun_, true)) return;
  note_opaque_rule();
  go_to(0);
}

bool ExampleLoop::serves_jacobian() const {
  return std::ranges::any_of(levels_, [](const Covered& level) {
    return level.batcher->level()->purpose != MapLevel::Purpose::vmap;
  });
}

void ExampleLoop::note_inner_write(const Variable& state) {
  for (const Covered& level : levels_) {
    if (level.earlier != nullptr) level.earlier->note_inner_write(state);
  }
  wrote_inner_state_ = wrote_inner_state_ || Access::cell(state).identity < first_identity_;
}

void ExampleLoop::go_to(std::int64_t example) const {
  for (const Covered& level : levels_) {
    const std::int64_t size = std::max<std::int64_t>(level.batcher->level()->size, 1);
    level.batcher->example_ = example % size;
    example /= size;
  }
}

Tensors ExampleLoop::call(const MultiFunction& function, const Tensors& inputs) {
  const auto call_once = [&] {
    if (!begun_) return function(inputs);
    Tensors own = inputs;
    std::ranges::for_each(own, narrow_to_example);
    return function(own);
  };
  Transaction transaction;
  std::vector<Tensors> results = {call_once()};
  if (!begun_) {
    transaction.commit();
    return std::move(results[0]);
  }
  Dims sizes;
  for (const Covered& level : levels_) sizes.insert_at(0, level.batcher->level()->size);
  for (const auto& [state, handle] : written_) narrow_to_example(*handle);
  for (std::int64_t example = 1;; ++example) {
    for (Tensor& result : results.back()) narrow_to_example(result);
    if (results.back().size() != results[0].size())
      fail<TraceError>("it gave {} results, and then {}; {}", results[0].size(), results.back().size(),
                       like_results);
    if (wrote_inner_state_) {
      fail<TraceError>(
          "a custom op that runs once for each example cannot change a variable or a generator that the "
          "mapped "
          "function has made; pass its values in the inputs");
    }
    if (example >= element_count(sizes)) break;
    go_to(example);
    results.push_back(call_once());
  }
  widen_levels();
  first_results_ = results[0];
  Tensors outputs;
  outputs.reserve(first_results_.size());
  for (std::size_t i = 0; i < first_results_.size(); ++i) outputs.push_back(joined_result(results, i, sizes));
  if (element_count(sizes) > 0) transaction.commit();
  return outputs;
}

// An undefined gradient stands for zeros.
Tensor ExampleLoop::joined_result(const std::vector<Tensors>& results, std::size_t i,
                                  const Dims& sizes) const {
  const auto given = std::ranges::find_if(results, [&](const Tensors& own) { return own[i].defined(); });
  if (given == results.end()) return {};
  const TensorSpec& spec = spec_of((*given)[i]);
  Tensors pieces;
  pieces.reserve(results.size());
  for (const Tensors& own : results) {
    pieces.push_back(own[i].defined() ? own[i] : constant(0, spec));
    if (spec_of(pieces.back()) != spec) {
      fail<TraceError>("result {} is {} {}, and then {} {}; {}", i, spec.dtype, spec.shape, own[i].dtype(),
                       own[i].shape(), like_results);
    }
  }
  const Batcher::Outside outside(*levels_.back().batcher);
  Tensor all = reshape(slice(stack(pieces), 0, 0, element_count(sizes)), joined(sizes, dims_of(spec.shape)));
  for (std::size_t level = levels_.size(); level-- > 0;)
    all = mapped_tensor(levels_[level].batcher->level(), std::move(all));
  return all;
}

bool ExampleLoop::is_hidden_from(const Observer& observer, std::size_t i) const {
  return observer.is_inside(*levels_.back().batcher->level()) && first_results_[i].defined() &&
         observer.tracks(impl_of(first_results_[i]));
}

bool note_opaque_rule() {
  bool on_trial = false;
  for (const Mapper* mapper = this_thread.mapper; mapper != nullptr; mapper = mapper->outer()) {
    if (mapper->level()->purpose == MapLevel::Purpose::trial)
      on_trial = mapper->level()->has_opaque_rule = true;
  }
  return on_trial;
}

}  // namespace tape::detail

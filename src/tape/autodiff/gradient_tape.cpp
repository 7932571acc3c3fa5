#include "tape/autodiff/recorder.h"
#include "tape/dispatch/call.h"
#include "tape/dispatch/tracing.h"

namespace tape {
namespace detail {
namespace {

void watch_all(const GradientTape& tape, std::span<const Source> sources) {
  const Call call("watch");
  for (const Source& source : sources) require_watchable(source);
  for (const Source& source : sources) recorder_of(tape).watch(source);
}

TensorList gradients_of(const GradientTape& tape, const Targets& targets, std::span<const Source> sources,
                        const GradientOptions& options) {
  const Call call("gradient");
  return recorder_of(tape).gradients(
      {span_of(targets.items), sources, options.output_gradients, options.unconnected});
}

Tensors to_tensors(TensorList list) {
  return {std::make_move_iterator(list.begin()), std::make_move_iterator(list.end())};
}

}  // namespace

Recorder& recorder_of(const GradientTape& tape) {
  Recorder& recorder = Access::recorder(tape);
  recorder.require_own_thread();
  require_inside_trace(recorder);
  return recorder;
}

}  // namespace detail

GradientTape::GradientTape(TapeOptions options) : recorder_(new detail::Recorder(options)) {}
GradientTape::~GradientTape() { detail::Tracker::retire(recorder_); }

void GradientTape::watch(const detail::Source& source) { detail::watch_all(*this, {&source, 1}); }
void GradientTape::watch(const detail::Sources& sources) { detail::watch_all(*this, span_of(sources.items)); }
void GradientTape::watch(std::initializer_list<detail::Source> sources) { detail::watch_all(*this, sources); }

Tensor GradientTape::gradient(const detail::Targets& targets, const detail::Source& source,
                              const GradientOptions& options) {
  return std::move(detail::gradients_of(*this, targets, {&source, 1}, options)[0]);
}

Tensors GradientTape::gradient(const detail::Targets& targets, const detail::Sources& sources,
                               const GradientOptions& options) {
  return detail::to_tensors(detail::gradients_of(*this, targets, span_of(sources.items), options));
}

Tensors GradientTape::gradient(const detail::Targets& targets, std::initializer_list<detail::Source> sources,
                               const GradientOptions& options) {
  return detail::to_tensors(detail::gradients_of(*this, targets, sources, options));
}

void GradientTape::stop() { detail::recorder_of(*this).stop(); }
void GradientTape::reset() { detail::recorder_of(*this).reset(); }
Variables GradientTape::watched_variables() const { return detail::recorder_of(*this).watched_variables(); }
std::size_t GradientTape::recorded_ops() const { return detail::recorder_of(*this).recorded_ops(); }

GradientTape::Pause GradientTape::pause() {
  detail::recorder_of(*this).pause();
  return Pause(recorder_->birth());
}

// The tape is looked up, because it may have ended first.
GradientTape::Pause::~Pause() {
  detail::for_each_observer([&](detail::Observer& observer) {
    if (observer.birth() == tape_) observer.resume();
  });
}

}  // namespace tape

#include "training.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <optional>

#include "../common/progress_bar.h"
#include "checkpoint.h"

namespace gpt2 {
namespace {

// While it lives, the first Ctrl-C is only noted. The second ends the program as usual.
class DeferredInterrupt {
 public:
  DeferredInterrupt() : previous_(std::signal(SIGINT, note)) {}
  DeferredInterrupt(const DeferredInterrupt&) = delete;
  DeferredInterrupt& operator=(const DeferredInterrupt&) = delete;
  ~DeferredInterrupt() { std::signal(SIGINT, previous_); }

  static inline std::atomic<bool> pending = false;

 private:
  static void note(int /*signal*/) {
    pending = true;
    std::signal(SIGINT, SIG_DFL);
  }

  void (*previous_)(int);
};

tape::optim::Adam make_optimizer(const Model& model) {
  tape::optim::Adam adam(model.trainable_variables());
  tape::Variables matrices = adam.variables();
  std::erase_if(matrices, [](const Variable& variable) { return variable.shape().size() < 2; });
  adam.configure(matrices, {.weight_decay = 0.01});
  return adam;
}

tape::optim::Schedule make_schedule(const TrainingOptions& options) {
  const int rising = std::max(options.steps / 10, 1);
  return tape::optim::warm_up(
      rising, tape::optim::cosine_decay(options.peak_rate(), std::max(options.steps - rising, 1)));
}

Tensor draw_passages(const Tensor& text, std::int64_t count, std::int64_t length, Rng& rng) {
  return tape::gather(text, rng.integers({count, 1}, 0, text.size() - length + 1) + tape::arange(0, length));
}

// Each token of a passage is the target of the one before. Gives the loss before the step.
double take_step(const Model& model, tape::optim::Adam& adam, const Tensor& passages) {
  const std::int64_t length = passages.dim(1);
  tape::GradientTape recording;
  const Tensor loss =
      model.loss(tape::slice(passages, 1, 0, length - 1), tape::slice(passages, 1, 1, length));
  const tape::Tensors gradients =
      tape::optim::clip_by_global_norm(recording.gradient(loss, adam.variables()), 1);
  // Clipping spreads a NaN or an infinity to every gradient, so one of them tells.
  if (!tape::all(tape::is_finite(gradients.back())).item<bool>())
    throw std::runtime_error("the gradients are no longer finite; try a lower --learning-rate");
  adam.apply(gradients);
  return loss.item<double>();
}

void describe_run(const Model& model, const Tokens& text, const Options& options) {
  const auto count = [](const tape::Variables& variables) {
    std::int64_t total = 0;
    for (const Variable& variable : variables) total += variable.value().size();
    return total;
  };
  fmt::print("{}; {} threads\n", tape::build_info(), tape::num_threads());
  fmt::print("training {} of {} weights on {} tokens, in steps of {} x {}\n",
             count(model.trainable_variables()), count(model.variables()), text.size(),
             options.training.batch, options.training.context_for(model.config().positions));
}

}  // namespace

void train(Model& model, const Tokens& text, const Options& options, Rng& rng) {
  const TrainingOptions& training = options.training;
  const Tensor tokens = tape::from_span(text, {text.size()});
  const std::int64_t passage_length = training.context_for(model.config().positions) + 1;
  const tape::optim::Schedule rate = make_schedule(training);
  tape::optim::Adam adam = make_optimizer(model);
  describe_run(model, text, options);

  std::int64_t step = 0;
  std::optional<Checkpoint> checkpoint;
  std::optional<DeferredInterrupt> interrupt;
  if (!training.checkpoint.empty()) {
    step = checkpoint.emplace(options, text, model, adam, rng).resume();
    interrupt.emplace();
  }
  std::fflush(stdout);

  const tape::PrecisionScope precision(options.bfloat16 ? tape::Precision::bfloat16 : tape::Precision::full);
  while (step < training.steps) {
    const std::int64_t stop =
        std::min<std::int64_t>(step - step % training.save_every + training.save_every, training.steps);
    ProgressBar bar(fmt::format("step {}/{}", stop, training.steps), stop - step);
    do {
      adam.set_learning_rate(rate(step));
      bar.advance(take_step(model, adam, draw_passages(tokens, training.batch, passage_length, rng)));
    } while (++step < stop && !DeferredInterrupt::pending);
    if (checkpoint) checkpoint->save(step);
    if (DeferredInterrupt::pending) {
      throw Interrupted(fmt::format("stopped after step {}; the same command resumes from {}", step,
                                    training.checkpoint.string()));
    }
  }
}

}  // namespace gpt2

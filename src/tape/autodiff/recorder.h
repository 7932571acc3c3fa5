// What is behind a GradientTape.
#pragma once

#include "tape/autodiff/dependence.h"
#include "tape/autodiff/row_gradients.h"
#include "tape/autodiff/tensor_tape.h"

namespace tape::detail {

struct GradientRequest {
  std::span<const Source> targets;
  std::span<const Source> sources;
  std::span<const Tensor> seeds{};
  Unconnected unconnected = Unconnected::error;
  bool more_follow = false;       // keeps a one-shot tape for another request
  RowRequest* by_rows = nullptr;  // a source that is answered there gets an undefined gradient
};

// What a backward pass would meet.
struct PassSurvey {
  std::int64_t gradient_bytes = 0;  // of all, whether or not they would be alive together
  int highest_rank = 0;
  bool calls_functions = false;  // of a custom_op or a recompute
  bool has_effects = false;
};

class Recorder final : public Observer {
 public:
  explicit Recorder(TapeOptions options) : Observer(false), options_(options) {}

  void watch(const Source& source);
  // One result for each source.
  TensorList gradients(const GradientRequest& request);
  PassSurvey survey(const GradientRequest& request);
  // For one target and one source: see dependence.h.
  std::vector<Dependence> dependences(const GradientRequest& request, std::int64_t mean_width);
  void stop();
  void reset();
  Variables watched_variables() const { return {variables_.begin(), variables_.end()}; }
  std::size_t recorded_ops() {
    collect_remote_releases();
    return ops_.op_count();
  }

  Record* begin_op(const OpCall& call) override;
  void note_outputs(Record* record, std::span<const Tensor> outputs) override;
  Record* variable_read(const Variable& variable) override;
  bool tracks(const TensorImpl& tensor) const override { return tensors_.find(tensor) != nullptr; }

 private:
  class BackwardPass;

  Record* record_op(const OpCall& call, const Inputs& in, std::span<const TensorSpec> outputs, Slot** slots);
  template <std::size_t arity>
  Record* record_few(const OpCall& call);
  Record* record_many(const OpCall& call);
  void discard(Record* record) noexcept override;
  void discard_all() noexcept override;
  void require_idle() const;
  void prepare_to_answer();

  TapeOptions options_;
  OpTape ops_;
  TensorTape tensors_{*this, ops_};
  SmallVector<Variable, 4> variables_;
  bool stopped_ = false;
  bool used_up_ = false;
  bool in_backward_pass_ = false;
};

// The recorder of a tape that this thread made.
Recorder& recorder_of(const GradientTape& tape);

}  // namespace tape::detail

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/support.h"
#include "tape/api/optim.h"
#include "tape/autodiff/row_gradients.h"
#include "tape/dispatch/state.h"
#include "tape/optim/loss_gradients.h"

namespace tape::detail {

// When minimize() steps only the rows of a table that were looked up.
enum class RowSteps : std::uint8_t {
  never,
  if_same,  // the rule leaves other rows alone anyway, unless there is weight decay
  always
};

// All that tells one optimizer from another.
struct UpdateRule {
  // Its learning rate and step are float64, on the host.
  std::function<void(optim::Update&, const optim::GroupOptions&)> apply;
  optim::CustomOptions options;
  // It cannot fail once its tensors may be reused, so it is lent the state itself and not snapshots.
  bool in_place = false;
  bool has_weight_decay = false;
  double weight_decay = 0;               // outside groups
  RowSteps row_steps = RowSteps::never;  // the others need `in_place`
};

// What copies of an Optimizer share.
class OptimizerCore : Pinned, public std::enable_shared_from_this<OptimizerCore> {
 public:
  OptimizerCore(Variables variables, UpdateRule rule);

  const Variables& variables() const { return variables_; }
  double learning_rate() const;
  void set_learning_rate(double learning_rate);
  void configure(const Variables& some, const optim::GroupOptions& options);
  Tensor minimize(const std::function<Tensor()>& loss, const GradientSharing& share = {});
  void apply(std::span<const Tensor> gradients, std::span<const RowGradient> of_tables = {});
  NamedTensors state() const;
  // Checks a state, and adds what loading it takes to `writes`.
  void stage_state(const NamedTensors& state, StateWrites& writes) const;

 private:
  // What belongs to one variable. The slots of a 16-bit one are float32.
  struct History {
    Variable steps;  // float64, so that adding 1 takes the short path of small ops
    Variables slots;
    optim::GroupOptions group{};
  };

  // The next values of some rows of a variable and of its slots, with the claimed tensors that they go to.
  struct RowStep {
    SmallVector<Tensor*, 3> claimed;
    TensorList values;
    Tensor rows;
    Tensor* steps;
    Tensor next_steps;
  };

  std::int64_t row_limit(std::size_t variable) const;
  RowStep prepare_row_step(const RowGradient& gradient, const Tensor& rate);
  void set_group(History& history, const optim::GroupOptions& options);
  void depend_on_group(const History& history) const;
  void step_in_place(std::span<const std::size_t> stepping, std::span<const Tensor> gradients,
                     std::span<const RowGradient> of_tables);
  void step_on_snapshots(std::span<const std::size_t> stepping, std::span<const Tensor> gradients) const;

  Variables variables_;
  UpdateRule rule_;
  Variable learning_rate_;
  std::vector<History> histories_;
  Tensor one_;
  optim::Update lent_;  // empty between steps; kept so that its list of slots is allocated once
};

// Throws unless the variables are floats, at least one, and all different.
void check_optimized(const Variables& variables);

}  // namespace tape::detail

#include "tape/optim/optimizer_core.h"

#include <unordered_map>
#include <unordered_set>

#include "ops/indexing.h"
#include "tape/autodiff/tensor_tape.h"
#include "tape/core/device_programs.h"
#include "tape/core/thresholds.h"
#include "tape/dispatch/tracing.h"

namespace tape::detail {
namespace {

std::string state_key(std::size_t variable, std::string_view name) {
  return fmt::format("{}/{}", variable, name);
}

Tensor host_number(Number value) { return scalar(value, DType::float64, Device::cpu()); }
Tensor snapshot_of(const Variable& state) { return read_state(state, Reading::snapshot); }

Tensor checked_learning_rate(double learning_rate) {
  check_setting("learning_rate", learning_rate, 0, unbounded);
  return host_number(learning_rate);
}

Tensor group_rate(const Tensor& rate, const optim::GroupOptions& group) {
  return group.learning_rate_scale == 1 ? rate : rate * group.learning_rate_scale;
}

// Lends a variable's claimed tensors to a rule, and takes back what that leaves, also if a device fails.
class Loan : Pinned {
 public:
  Loan(optim::Update& update, Tensor* const* weight_then_slots)
      : update_(update), claimed_(weight_then_slots) {
    trade();
  }
  ~Loan() {
    trade();
    update_.gradient = update_.learning_rate = update_.step = Tensor();
  }

 private:
  void trade() noexcept {
    std::swap(update_.weight, *claimed_[0]);
    for (std::size_t i = 0; i < update_.slots.size(); ++i) std::swap(update_.slots[i], *claimed_[i + 1]);
  }

  optim::Update& update_;
  Tensor* const* claimed_;
};

}  // namespace

void check_optimized(const Variables& variables) {
  if (variables.empty()) fail("the list of variables is empty, so nothing would be trained");
  std::unordered_set<std::uint64_t> seen;
  for (std::size_t i = 0; i < variables.size(); ++i) {
    require_watchable(variables[i]);
    if (!seen.insert(Access::cell(variables[i]).identity).second)
      fail("entry {}, a {}, is in the list twice", i, describe(variables[i]));
  }
}

OptimizerCore::OptimizerCore(Variables variables, UpdateRule rule)
    : variables_(std::move(variables)),
      rule_(std::move(rule)),
      learning_rate_(make_state(StateKind::optimizer, checked_learning_rate(rule_.options.learning_rate))),
      one_(host_number(1)),
      lent_{{}, {}, Tensors(rule_.options.slots.size()), {}, {}} {
  check_optimized(variables_);
  for (const Variable& variable : variables_) {
    const Tensor zeros = constant(0, Access::cell(variable).spec.with(compute_dtype(variable.dtype())));
    History& history = histories_.emplace_back(History{make_state(StateKind::optimizer, host_number(0)), {}});
    while (history.slots.size() < lent_.slots.size())
      history.slots.push_back(make_state(StateKind::optimizer, zeros));
  }
}

double OptimizerCore::learning_rate() const { return snapshot_of(learning_rate_).item<double>(); }

void OptimizerCore::set_learning_rate(double learning_rate) {
  claim_state(learning_rate_) = checked_learning_rate(learning_rate);
}

void OptimizerCore::configure(const Variables& some, const optim::GroupOptions& options) {
  check_setting("learning_rate_scale", options.learning_rate_scale, 0, unbounded);
  check_setting("weight_decay", options.weight_decay.value_or(0), 0, unbounded);
  if (options.weight_decay.value_or(0) != 0 && !rule_.has_weight_decay)
    fail("this optimizer has no weight_decay; Sgd and Adam have, and a Custom rule can apply its own");
  std::unordered_map<std::uint64_t, History*> by_identity;
  for (std::size_t i = 0; i < variables_.size(); ++i)
    by_identity[Access::cell(variables_[i]).identity] = &histories_[i];
  for (std::size_t i = 0; i < some.size(); ++i) {
    if (!by_identity.contains(Access::cell(some[i]).identity))
      fail("entry {}, a {}, is not one of the optimizer's variables", i, describe(some[i]));
  }
  for (const Variable& variable : some) set_group(*by_identity.at(Access::cell(variable).identity), options);
}

void OptimizerCore::set_group(History& history, const optim::GroupOptions& options) {
  depend_on_group(history);
  note_change(
      weak_from_this(), history.group, options,
      [&history](const auto& core, const optim::GroupOptions& value) { core->set_group(history, value); });
  history.group = options;
}

void OptimizerCore::depend_on_group(const History& history) const {
  if (this_thread.tracer == nullptr) return;
  depend_on(shared_from_this(), history.group.learning_rate_scale);
  depend_on(shared_from_this(), history.group.weight_decay);
}

std::int64_t OptimizerCore::row_limit(std::size_t variable) const {
  if (rule_.row_steps != RowSteps::if_same) return rule_.row_steps == RowSteps::always ? INT64_MAX : 0;
  // A row costs about as much as this many of a dense step.
  constexpr std::int64_t dense_rows = 4;
  const Shape& shape = Access::cell(variables_[variable]).spec.shape;
  const bool decays = histories_[variable].group.weight_decay.value_or(rule_.weight_decay) != 0;
  return decays || rank_of(shape) == 0 || element_count(shape) < thresholds.least_table_elements
             ? 0
             : shape[0] / dense_rows;
}

Tensor OptimizerCore::minimize(const std::function<Tensor()>& loss, const GradientSharing& share) {
  RowRequest request;
  for (std::size_t i = 0; (share || rule_.row_steps != RowSteps::never) && i < variables_.size(); ++i)
    request.row_limits.push_back(row_limit(i));
  const bool asks = std::ranges::any_of(request.row_limits, [](std::int64_t limit) { return limit > 0; });
  LossGradients evaluated = loss_gradients(loss, variables_, asks || share ? &request : nullptr, share);
  const Call call("minimize");
  apply(span_of(evaluated.gradients), request.answers);
  return std::move(evaluated.loss);
}

void OptimizerCore::apply(std::span<const Tensor> gradients, std::span<const RowGradient> of_tables) {
  if (gradients.size() != variables_.size())
    fail("there are {} gradients for {} variables", gradients.size(), variables_.size());
  SmallVector<std::size_t, 16> stepping;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    if (!gradients[i].defined()) continue;
    if (spec_of(gradients[i]) != Access::cell(variables_[i]).spec)
      require_derivative_of(variables_[i], gradients[i], "gradient");
    if (!variables_[i].trainable()) continue;
    depend_on_group(histories_[i]);
    stepping.push_back(i);
  }
  const NoRecording unrecorded;
  if (rule_.in_place) return step_in_place(span_of(stepping), gradients, of_tables);
  step_on_snapshots(span_of(stepping), gradients);
}

// A row that was looked up several times is stepped as often, each time from its old values and by the sum of
// its gradients. So no shape depends on the indices, and it does not matter which copy is written.
OptimizerCore::RowStep OptimizerCore::prepare_row_step(const RowGradient& gradient, const Tensor& rate) {
  const Variable& table = variables_[gradient.source];
  const History& history = histories_[gradient.source];
  depend_on_group(history);
  RowStep step{{&claim_reusable(table)}, {}, gradient.rows, &claim_state(history.steps), {}};
  for (const Variable& slot : history.slots) step.claimed.push_back(&claim_reusable(slot));
  step.next_steps = *step.steps + one_;

  const Tensor last = last_duplicates(table.shape(), by_rows, gradient.rows);
  const Tensor sums =
      scatter(Combine::sum, by_rows, filled(spec_of(gradient.values), 0), last, gradient.values);
  optim::Update update{gather_by(by_rows, *step.claimed[0], gradient.rows),
                       narrowed(gather_by(by_rows, sums, last), table.dtype()),
                       {},
                       group_rate(rate, history.group),
                       step.next_steps};
  for (std::size_t i = 1; i < step.claimed.size(); ++i)
    update.slots.push_back(gather_by(by_rows, *step.claimed[i], gradient.rows));
  rule_.apply(update, history.group);
  step.values.push_back(std::move(update.weight));
  for (Tensor& slot : update.slots) step.values.push_back(std::move(slot));
  return step;
}

// The first two loops claim and allocate, and change no value. The others cannot fail: the scatters' indices
// have passed the gathers, whose workspace they find in the cache.
void OptimizerCore::step_in_place(std::span<const std::size_t> stepping, std::span<const Tensor> gradients,
                                  std::span<const RowGradient> of_tables) {
  const ScopedValue reuses_buffers(this_thread.numerics_checks, 0);
  const Tensor rate = snapshot_of(learning_rate_);
  SmallVector<Tensor*, 8> claimed;
  SmallVector<Tensor, 4> prepared;
  claimed.reserve(stepping.size() * (2 + lent_.slots.size()));
  prepared.reserve(2 * stepping.size());
  for (const std::size_t i : stepping) {
    claimed.push_back(&claim_reusable(histories_[i].steps));
    claimed.push_back(&claim_reusable(variables_[i]));
    for (const Variable& slot : histories_[i].slots) claimed.push_back(&claim_reusable(slot));
    prepared.push_back(impl_of(gradients[i]).dense ? gradients[i] : fresh_copy_of(gradients[i]));
    prepared.push_back(group_rate(rate, histories_[i].group));
  }
  std::vector<RowStep> row_steps;
  for (const RowGradient& gradient : of_tables) {
    if (variables_[gradient.source].trainable()) row_steps.push_back(prepare_row_step(gradient, rate));
  }

  for (RowStep& step : row_steps) {
    for (std::size_t i = 0; i < step.claimed.size(); ++i)
      *step.claimed[i] =
          scatter(Combine::update, by_rows, std::move(*step.claimed[i]), step.rows, step.values[i]);
    *step.steps = std::move(step.next_steps);
  }
  for (std::size_t turn = 0; turn < stepping.size(); ++turn) {
    Tensor* const* own = &claimed[turn * (2 + lent_.slots.size())];
    const Loan loan(lent_, own + 1);
    lent_.gradient = std::move(prepared[2 * turn]);
    lent_.learning_rate = std::move(prepared[2 * turn + 1]);
    lent_.step = *own[0] = add_terms(std::move(*own[0]), Tensor(one_));
    rule_.apply(lent_, histories_[stepping[turn]].group);
  }
  if (const Device device = variables_.back().device(); device != Device::cpu())
    programs_for(device).launch_waiting();
}

void OptimizerCore::step_on_snapshots(std::span<const std::size_t> stepping,
                                      std::span<const Tensor> gradients) const {
  const Tensor rate = snapshot_of(learning_rate_);
  StateWrites writes;
  for (const std::size_t i : stepping) {
    const History& history = histories_[i];
    optim::Update update{snapshot_of(variables_[i]),
                         gradients[i],
                         {},
                         group_rate(rate, history.group),
                         snapshot_of(history.steps) + one_};
    for (const Variable& slot : history.slots) update.slots.push_back(snapshot_of(slot));
    writes.add(history.steps, update.step);
    rule_.apply(update, history.group);
    writes.add(variables_[i], update.weight);
    for (std::size_t j = 0; j < history.slots.size(); ++j) writes.add(history.slots[j], update.slots[j]);
  }
  writes.commit();
}

NamedTensors OptimizerCore::state() const {
  NamedTensors state = {{"learning_rate", snapshot_of(learning_rate_)}};
  for (std::size_t i = 0; i < histories_.size(); ++i) {
    state[state_key(i, "steps")] = cast(snapshot_of(histories_[i].steps), DType::int64);
    for (std::size_t j = 0; j < histories_[i].slots.size(); ++j)
      state[state_key(i, rule_.options.slots[j])] = snapshot_of(histories_[i].slots[j]);
  }
  return state;
}

void OptimizerCore::stage_state(const NamedTensors& state, StateWrites& writes) const {
  constexpr std::int64_t most_steps = std::int64_t{1} << 53;
  check_state(this->state(), state);
  const NoRecording unrecorded;
  for (std::size_t i = 0; i < histories_.size(); ++i) {
    const auto steps = state.at(state_key(i, "steps")).item<std::int64_t>();
    if (steps < 0 || steps >= most_steps)
      fail("'{}' is {}, which is no count of steps", state_key(i, "steps"), steps);
    writes.add(histories_[i].steps, host_number(steps));
    for (std::size_t j = 0; j < histories_[i].slots.size(); ++j)
      writes.add(histories_[i].slots[j],
                 state.at(state_key(i, rule_.options.slots[j])).to(variables_[i].device()));
  }
  writes.add(learning_rate_, checked_learning_rate(state.at("learning_rate").item<double>()));
}

}  // namespace tape::detail

// The list of primitives against the op table, and what their attributes promise.
#include <iomanip>
#include <map>
#include <memory>
#include <set>
#include <sstream>

#include "ops/op_table.h"
#include "tape/dispatch/apply.h"
#include "tape/dispatch/observer.h"

namespace {

// Hears of every op that runs while `action` does, unless recording is off.
void hear_ops(const std::function<void()>& action, const std::function<void(const detail::OpCall&)>& hear) {
  class Listener final : public detail::Observer {
   public:
    explicit Listener(const std::function<void(const detail::OpCall&)>& on_op)
        : Observer(false), on_op_(on_op) {}
    detail::Record* begin_op(const detail::OpCall& call) override {
      on_op_(call);
      return nullptr;
    }
    detail::Record* variable_read(const Variable& /*variable*/) override { return nullptr; }
    bool tracks(const detail::TensorImpl& /*tensor*/) const override { return false; }

   private:
    void discard(detail::Record* /*record*/) noexcept override {}
    void discard_all() noexcept override {}
    const std::function<void(const detail::OpCall&)>& on_op_;
  };
  const std::unique_ptr<Listener, void (*)(detail::Tracker*)> listener(new Listener(hear),
                                                                       detail::Tracker::retire);
  action();
}

void differentiate_twice(const OpCase& row) {
  const auto reals_among = [](Tensors tensors) {
    std::erase_if(tensors, [](const Tensor& x) { return x.dtype() != DType::float64; });
    return tensors;
  };
  if (row.takes == Takes::booleans) return;
  const Tensors sources = reals_among(row.inputs);
  GradientTape outer;
  GradientTape inner;
  outer.watch(sources);
  inner.watch(sources);
  Tensors squares = reals_among(row.call.run({row.inputs, DType::float64}));
  for (Tensor& result : squares) result = square(result);
  const Tensors gradients = inner.gradient(squares, sources, {.unconnected = Unconnected::zero});
  outer.gradient(gradients, sources, {.unconnected = Unconnected::zero});
}

std::string text_of_last_op(const std::function<Tensor()>& action) {
  std::string text;
  hear_ops(action, [&](const detail::OpCall& call) { text = call.op.text(); });
  return text;
}

}  // namespace

TEST_CASE("the op table reaches every primitive, and no two share a name", "[ops]") {
  std::map<std::string_view, std::set<const detail::OpType*>> reached;
  const auto note = [&](const detail::OpCall& call) { reached[call.op.type->name].insert(call.op.type); };
  for (const OpCase& row : op_table()) hear_ops([&] { differentiate_twice(row); }, note);
  // The table's float64 cases do not run these, or not where they are heard. They have tests of their own.
  const std::set<std::string_view> elsewhere = {
      "to",         "checked",   "copy",   "root_sum_of_squares", "split_generator",       "optimizer_step",
      "collective", "agreement", "ticket", "custom_op",           "first_order_gradients", "recompute"};
  for (const std::string_view name : detail::primitive_names) {
    INFO(name);
    CHECK(reached[name].size() == (elsewhere.contains(name) ? 0 : 1));
  }
}

TEST_CASE("equal ops give equal results, and have one hash and one text", "[ops]") {
  // The first result of each op, by its text and its inputs' values.
  std::map<std::string, std::pair<std::uint64_t, std::string>> first;
  const auto printed = [](const Tensor& x) {
    return (std::ostringstream() << std::setprecision(17) << x.dtype() << x.shape() << x).str();
  };
  const auto compare = [&](const detail::OpCall& call) {
    const NoRecording unheard;
    Tensors inputs;
    std::string key = call.op.text();
    for (std::size_t i = 0; i < call.inputs.size(); ++i)
      key += printed(inputs.emplace_back(call.inputs.tensor(i)));
    const std::pair now{call.op.hash(),
                        printed(detail::apply_several(call.op, detail::InputList(inputs).inputs())[0])};
    INFO(key);
    CHECK(first.try_emplace(key, now).first->second == now);
  };
  for (const OpCase& row : op_table()) hear_ops([&] { differentiate_twice(row); }, compare);
}

TEST_CASE("ops print their attributes") {
  const Tensor x = ones({2, 3});
  CHECK(text_of_last_op([&] { return x + x; }) == "add");
  CHECK(text_of_last_op([&] { return concat({x, x}, -1); }) == "concat(axis=1, extents=[3, 3])");
  CHECK(text_of_last_op([&] { return full({2}, -0.0); }) ==
        "full(shape=[2], dtype=float32, device=cpu, value=-0)");
  CHECK(text_of_last_op([&] { return scatter_add(x, 1, x[0]); }) ==
        "scatter(combine=add, by=slices, axis=0)");
}

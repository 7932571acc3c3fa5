#include "ops/support.h"
#include "support/checks.h"

namespace {

using namespace tape::detail;

struct Doubling {
  static constexpr const char* name = "doubling";
  [[maybe_unused]] static constexpr bool unlisted = true;
  static TensorSpec infer(Inputs in) { return in[0]; }
  static void compute(Backend& backend, Inputs in, const View& out) {
    backend.elementwise(ElementOp::add, std::array<const View*, 2>{&in[0], &in[0]}, out);
  }
};
struct ClassOnly : Doubling {
  [[maybe_unused]] static constexpr RuleClass rule_class = RuleClass::linear;
};
struct Unbatched : ClassOnly {
  static void transpose(Pullback& /*pull*/) {}
};
struct Complete : ClassOnly {
  static constexpr auto batch = batch_as_leading_axis;
  static void transpose(Pullback& pull) { pull.add(0, apply(Complete{}, pull.take_gradient())); }
};
struct WrongShape : ClassOnly {
  static constexpr auto batch = batch_as_leading_axis;
  static void transpose(Pullback& pull) { pull.add(0, sum(pull.take_gradient())); }
};

struct WithHiddenMember : Complete {
  double factor;
};
struct WithListedMember : WithHiddenMember {
  void attributes(AttributeList& list) const { list("factor", factor); }
};
struct NotInTheList {
  [[maybe_unused]] static constexpr const char* name = "stranger";
  [[maybe_unused]] static constexpr RuleClass rule_class = RuleClass::not_differentiable;
  [[maybe_unused]] static constexpr auto batch = batch_as_leading_axis;
};

static_assert(!OpDescriptor<Doubling> && !OpDescriptor<ClassOnly> && OpDescriptor<Complete>);
static_assert(HasRule<Unbatched> && !OpDescriptor<Unbatched>);
static_assert(!OpDescriptor<WithHiddenMember> && OpDescriptor<WithListedMember> && !Recordable<NotInTheList>);

// Each output's derivative is read off the other.
struct SinAndCos {
  static constexpr const char* name = "sin_and_cos";
  [[maybe_unused]] static constexpr bool unlisted = true;
  static constexpr RuleClass rule_class = RuleClass::general;
  static constexpr Saves saves = saves_output;
  static constexpr InputMask reusable = every_input;

  static constexpr auto batch = batch_as_leading_axis;
  static Specs infer(Inputs in) { return {in[0], in[0]}; }
  static void compute(Backend& backend, Inputs in, Views out) {
    backend.elementwise(ElementOp::cos, in.views(), *out[1]);
    backend.elementwise(ElementOp::sin, in.views(), *out[0]);
  }
  static void vjp(Pullback& pull) {
    if (const Tensor g = pull.take_gradient(0); g.defined()) pull.add(0, g * pull.output(1));
    if (const Tensor g = pull.take_gradient(1); g.defined()) pull.add(0, -g * pull.output(0));
  }
};

Tensors sine_and_cosine(Tensor x) {
  InputList list;
  list.add(x, &x);
  const TensorList outputs = apply_several(SinAndCos{}, list.inputs());
  return {outputs.begin(), outputs.end()};
}

}  // namespace

TEST_CASE("one transpose gives an op both modes and every order") {
  const Function cube = [](const Tensor& x) { return apply(Complete{}, x) * x * x; };
  CHECK(near(grad(grad(cube))(tensor(5)), {60}));
  CHECK(near(jvp(cube, tensor(5), tensor(1)).second, {150}));
}

TEST_CASE("a rule's result is checked against its input") {
  const Function faulty = [](const Tensor& x) { return apply(WrongShape{}, x); };
  CHECK(throws<GradientError>([&] { return slope(faulty, ones({3})); }, {"doubling", "[]", "[3]"}));
}

TEST_CASE("ops are equal by their type and the bits of their attributes") {
  const auto with = [](double factor) { return WithListedMember{{{}, factor}}; };
  CHECK(OpRef(with(2)) == OpRef(with(2)));
  CHECK(OpRef(with(2)).hash() == OpRef(with(2)).hash());
  CHECK(OpRef(with(2)).hash() != OpRef(with(3)).hash());
  CHECK(OpRef(with(0.0)) != OpRef(with(-0.0)));
  CHECK(OpRef(Complete{}) != OpRef(WrongShape{}));
  CHECK(OpRef(with(0.5)).text() == "doubling(factor=0.5)");
}

TEST_CASE("an op with several outputs has every order and both modes, also when one is dropped") {
  const Tensor x = tensor<double>({0.4, -2});
  CHECK_NOTHROW(check_gradients([](const Tensors& in) { return sine_and_cosine(in[0]); }, {x}, {.order = 3}));
  for (const int kept : {0, 1}) {
    const MultiFunction one = [=](const Tensors& in) {
      return Tensors{2 * sine_and_cosine(in[0] * 3)[kept]};
    };
    CHECK_NOTHROW(check_gradients(one, {x}, {.order = 3}));
  }
}

TEST_CASE("an op with several outputs reuses its input, and is dropped with the last of them") {
  Tensor x = ones({1000});
  CHECK(extra_bytes([&] { sine_and_cosine(std::move(x)); }) == 4000);
  const Variable w(ones({1000}));
  const std::size_t before = memory_stats().live_bytes;
  GradientTape tape({.persistent = true});
  Tensors outputs = sine_and_cosine(w);
  outputs.pop_back();
  CHECK(same(tape.gradient(outputs[0], w), cos(stop_gradient(w))));
  CHECK(tape.recorded_ops() == 1);
  outputs.clear();
  CHECK(tape.recorded_ops() == 0);
  CHECK(memory_stats().live_bytes == before);
}

#include "ops/support.h"
#include "support/checks.h"

namespace {

using namespace tape::detail;

struct Doubling {
  static constexpr const char* name = "doubling";
  static TensorSpec infer(Inputs in) { return in[0]; }
  static void compute(Backend& backend, Inputs in, const View& out) {
    backend.elementwise(ElementOp::add, std::array<const View*, 2>{&in[0], &in[0]}, out);
  }
};
struct ClassOnly : Doubling {
  [[maybe_unused]] static constexpr RuleClass rule_class = RuleClass::linear;
};
struct Complete : ClassOnly {
  static void transpose(Pullback& pull) { pull.add(0, apply(Complete{}, pull.take_gradient())); }
};
struct WrongShape : ClassOnly {
  static void transpose(Pullback& pull) { pull.add(0, sum(pull.take_gradient())); }
};

static_assert(!OpDescriptor<Doubling> && !OpDescriptor<ClassOnly> && OpDescriptor<Complete>);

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

#include "support/checks.h"

namespace {

std::string at_line(int line) { return "check_numerics_test.cpp:" + std::to_string(line); }

}  // namespace

TEST_CASE("CheckNumerics names the op and the line where NaN or inf first appears") {
  const Tensor huge = tensor({-3e38, 3e38});
  {
    const CheckNumerics guard;
    CHECK(throws<NumericsError>([] { return log(tensor(-1)); }, {"log", at_line(__LINE__)}));
    CHECK(throws<NumericsError>([&] { return variance(huge); }, {"variance", at_line(__LINE__)}));
    CHECK(throws<NumericsError>([&] { return cast(huge, DType::float16); }, {"cast"}));
    CHECK(near(tensor(infinity) * 2, {infinity}));
    CHECK(near(huge * infinity, {-infinity, infinity}));
  }
  CHECK(near(log(tensor(0)), {-infinity}));
}

TEST_CASE("CheckNumerics puts a rule's NaN or inf down to the forward op") {
  const CheckNumerics guard;
  const int line = __LINE__ + 1;
  const Function root = [](const Tensor& x) { return sqrt(x); };
  CHECK(throws<NumericsError>([&] { return slope(root, tensor(0)); }, {"derivative of sqrt", at_line(line)}));
  CHECK(throws<NumericsError>([&] { return jvp(root, tensor(0), tensor(1)); }, {"sqrt", at_line(line)}));
}

TEST_CASE("a composite op or a rule is judged by its result alone") {
  const CheckNumerics guard;
  CHECK(near(slope([](const Tensor& x) { return pow(x, 0) + norm(x); }, zeros({2})), {0, 0}));
  CHECK(near(slope([](const Tensor& x) { return where(x > 0, sqrt(x), 0); }, tensor({0, 4})), {0, 0.25}));
  const auto custom = [](const Function& f) {
    return custom_op(
        "mine", {tensor(0)}, [&](const Tensors& in) { return Tensors{f(in[0])}; },
        [](const Tensors& g, const Tensors&, const Tensors&) { return g; })[0];
  };
  CHECK(near(custom([](const Tensor& x) { return exp(log(x)); }), {0}));
  CHECK(throws<NumericsError>([&] { return custom([](const Tensor& x) { return log(x); }); }, {"mine"}));
}

TEST_CASE("a NumericsError loses nothing") {
  Tensor x = tensor(1000);
  Variable w(tensor(3e38));
  const CheckNumerics guard;
  CHECK(throws<NumericsError>([&] { return exp(std::move(x)); }));
  CHECK(throws<NumericsError>([&] { w.assign_add(w); }, {"assign_add"}));
  CHECK(near(x, {1000}));
  CHECK(near(w, {3e38}));
}

TEST_CASE("CheckNumerics notices gradients that overflow only together") {
  const CheckNumerics guard;
  for (const Function& twice :
       std::vector<Function>{[](const Tensor& x) { return x * 3e38 + x * 3e38; },
                             [](const Tensor& x) { return x[0] * 3e38 + x[0] * 3e38; },
                             [](const Tensor& x) { return gather(x, tensor<int>({0, 0})) * 3e38; }}) {
    CHECK(throws<NumericsError>([&] { return slope(twice, zeros({1})); }, {"derivative of"}));
  }
}

TEST_CASE("strict checks find a zero that hides an infinite slope, in both modes") {
  const int line = __LINE__ + 1;
  const Function of_root = [](const Tensor& x) { return cos(sqrt(x)); };
  const Function root_of = [](const Tensor& x) { return sqrt(square(x)); };
  {
    const CheckNumerics strict({.strict = true});
    const CheckNumerics inner;
    CHECK(throws<NumericsError>([&] { return slope(of_root, tensor({1, 0})); },
                                {"sqrt", "infinite slope", at_line(line)}));
    CHECK(throws<NumericsError>([&] { return jvp(root_of, tensor(0), tensor(1)); },
                                {"sqrt", "infinite slope"}));
    // A zero against a finite slope is no fault, even if that does not fit 16 bits.
    CHECK(near(slope([](const Tensor& x) { return 0 * log(x); }, full({1}, 1e-6, DType::float16)), {0}));
    CHECK(near(hessian([](const Tensor& x) { return sum(pow(x, 2) + relu(x) + hypot(x, 0)); }, zeros({1})),
               {2}));
  }
  const CheckNumerics lenient;
  CHECK(near(slope(of_root, tensor(0)), {0}));
}

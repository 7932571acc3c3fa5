// TAPE_TEST_PROGRAMS sets how many programs each test tries.
#include <tape/compile.h>

#include <cstdlib>

#include "compile/random_steps.h"
#include "ops/layouts.h"
#include "property/random_program.h"

namespace {

unsigned compiled_program_count() {
  const char* setting = std::getenv("TAPE_TEST_PROGRAMS");
  if (setting != nullptr) return std::stoul(setting);
  return default_device() == Device::cpu() ? 105 : 12;  // the emulator is slow
}

void check_each_alike(const Tensors& actual, const Tensors& expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    INFO("tensor " << i);
    CHECK((tolerance == 0 ? same_bits(actual[i], expected[i]) : same(actual[i], expected[i], tolerance)));
  }
}

// The results of all calls are compared at the end, so none may have been overwritten.
void check_random_step(unsigned seed, DType dtype, double tolerance) {
  INFO("seed " << seed << ", " << dtype);
  RandomStep eager(seed, dtype, tolerance > 0);
  RandomStep traced(seed, dtype, tolerance > 0);
  const auto compiled = compile(std::ref(traced));
  Tensors actual, expected;
  const auto append = [](Tensors& to, const Tensors& more) { to.insert(to.end(), more.begin(), more.end()); };
  for (unsigned call = 0; call < 3; ++call) {
    const Tensors inputs = eager.inputs(call);
    append(actual, compiled(inputs));
    append(actual, inputs);
    append(expected, eager(eager.inputs(call)));
    append(expected, eager.inputs(call));
  }
  append(actual, traced.state());
  append(expected, eager.state());
  INFO(compiled.describe());
  check_each_alike(actual, expected, tolerance);
  CHECK(compiled.stats().traces == 1);
}

}  // namespace

TEST_CASE("compiled steps with state keep eager's bits", "[compile][property][steps]") {
  for (unsigned seed = 0; seed < compiled_program_count(); ++seed)
    check_random_step(seed, float_dtypes[seed / 3 % 4], 0);
}

TEST_CASE("compiled steps with sums and products differ only by rounding", "[compile][property]") {
  for (unsigned seed = 0; seed < compiled_program_count(); ++seed)
    check_random_step(seed, DType::float64, 1e-9);
}

TEST_CASE("random programs have the same derivatives inside compile, and around it", "[compile][property]") {
  for (unsigned seed = 0; seed < compiled_program_count(); ++seed) {
    INFO("seed " << seed);
    const MultiFunction program = RandomProgram::make(seed, 4 + static_cast<int>(seed % 20), true);
    const auto with_derivatives = [](const MultiFunction& function) {
      return [=](const Tensors& inputs) {
        ForwardAccumulator accumulator(inputs[0], cos(inputs[0]));
        GradientTape tape;
        tape.watch(inputs);
        Tensors results = function(inputs);
        for (const Tensor& gradient : tape.gradient(results, inputs, {.unconnected = Unconnected::zero}))
          results.push_back(gradient);
        results.push_back(accumulator.jvp(results.back(), Unconnected::zero));
        return results;
      };
    };
    const auto inside = compile(with_derivatives(program));
    const auto around = with_derivatives(compile(program));
    for (const unsigned call : {0U, 1U}) {
      const Tensors inputs = RandomProgram::inputs(seed + call);
      const Tensors expected = with_derivatives(program)(inputs);
      check_each_alike(inside(inputs), expected, 1e-10);
      check_each_alike(around(inputs), expected, 1e-10);
    }
  }
}

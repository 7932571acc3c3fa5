// Random programs under random stacks of transforms, against the same with loops in place of vmap and
// jacobian, and without compile and recompute. TAPE_TEST_PROGRAMS sets how many.
#include <tape/compile.h>
#include <tape/functional.h>

#include <cstdlib>

#include "property/random_program.h"

namespace {

enum class Layer : std::uint8_t { vmap, grad, jvp, jacobian, compile, recompute };

unsigned nesting_count() {
  const char* setting = std::getenv("TAPE_TEST_PROGRAMS");
  if (setting != nullptr) return std::stoul(setting);
  return default_device() == Device::cpu() ? 300 : 12;  // the emulator is slow
}

// Weights that tell the elements apart.
Tensor blend(const Tensor& x) {
  return sum(sin(x) * reshape(cos(arange(0, x.size(), 1, x.dtype())), x.shape()));
}

Tensor blend_all(const Tensors& list) {
  Tensor total = tensor<double>(0);
  for (const Tensor& x : list) total += blend(x);
  return total;
}

// Each of these takes a function of three tensors, and gives another.

MultiFunction over_a_batch(const MultiFunction& function, unsigned choice, bool by_loop) {
  return [=](const Tensors& inputs) {
    const int count = 1 + static_cast<int>(choice % 3);
    const unsigned subset = 1 + choice / 3 % 7;
    const int axis = -static_cast<int>(choice / 21 % 2);
    std::vector<Tensors> examples(count, inputs);
    Tensors batch = inputs;
    VmapOptions options{std::vector<std::optional<int>>(3), -static_cast<int>(choice / 42 % 2)};
    for (std::size_t i = 0; i < 3; ++i) {
      if ((subset >> i & 1U) == 0) continue;
      Tensors pieces;
      pieces.reserve(count);
      for (int k = 0; k < count; ++k) pieces.push_back(examples[k][i] = inputs[i] + sin(inputs[i] + k) / 2);
      batch[i] = stack(pieces, axis);
      options.in_axes[i] = axis;
    }
    if (!by_loop) {
      const auto by_argument = [&](const Tensor& a, const Tensor& b, const Tensor& c) {
        return function({a, b, c});
      };
      return vmap(by_argument, options)(batch[0], batch[1], batch[2]);
    }
    for (Tensors& example : examples) example = function(example);
    Tensors results(examples[0].size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      Tensors pieces;
      pieces.reserve(count);
      for (const Tensors& example : examples) pieces.push_back(example[i]);
      results[i] = stack(pieces, options.out_axis);
    }
    return results;
  };
}

// Of two or seven results in the last input's four elements, so both modes are taken.
MultiFunction jacobian_layer(const MultiFunction& function, unsigned choice, bool by_loop) {
  return [=](const Tensors& inputs) {
    const Function of_last = [&](const Tensor& v) {
      const Tensor phases = arange(0, choice % 2 == 0 ? 2 : 7, 1, v.dtype());
      return sin(blend_all(function({inputs[0], inputs[1], v})) + phases * v[0]);
    };
    if (!by_loop) return Tensors{jacobian(of_last, inputs[2])};
    const Tensor argument = reshape(inputs[2], {4});
    GradientTape tape({.persistent = true});
    tape.watch(argument);
    Tensors rows = unstack(of_last(argument));
    for (Tensor& row : rows) row = tape.gradient(row, argument);
    return Tensors{stack(rows)};
  };
}

MultiFunction wrapped(Layer layer, const MultiFunction& function, unsigned choice, bool plainly) {
  switch (layer) {
    case Layer::vmap: return over_a_batch(function, choice, plainly);
    case Layer::jacobian: return jacobian_layer(function, choice, plainly);
    case Layer::grad:
      return [=](const Tensors& inputs) {
        return value_and_gradients([&](const Tensors& x) { return blend_all(function(x)); }, inputs).second;
      };
    case Layer::jvp:
      return [=](const Tensors& inputs) {
        return jvps(function, inputs,
                    {cos(inputs[0]), choice % 2 == 0 ? Tensor() : inputs[1], ones_like(inputs[2])})
            .second;
      };
    case Layer::compile: return plainly ? function : MultiFunction(compile(function));
    case Layer::recompute: break;
  }
  return plainly ? function : [=](const Tensors& inputs) { return recompute(function, inputs); };
}

// The identity, by a custom op that reads its input on the host.
Tensor through_the_host(const Tensor& x) {
  const auto forward = [](const Tensors& in) {
    return Tensors{from_span(in[0].to_vector<double>(), in[0].shape())};
  };
  return custom_op("copy", {x}, forward,
                   [](const Tensors& g, const Tensors&, const Tensors&) { return g; })[0];
}

}  // namespace

TEST_CASE("transforms nest in any order", "[vmap][property]") {
  for (unsigned seed = 0; seed < nesting_count(); ++seed) {
    std::mt19937 random(seed);
    const MultiFunction program = RandomProgram::make(seed, 2 + static_cast<int>(seed % 7), true);
    MultiFunction actual = [=](Tensors inputs) {
      if (seed % 4 == 0) inputs[seed / 4 % 3] = through_the_host(inputs[seed / 4 % 3]);
      return program(inputs);
    };
    MultiFunction expected = program;
    std::string layers;
    const unsigned depth = 2 + random() % 3;
    for (unsigned i = 0, certain = random() % depth; i < depth; ++i) {
      const Layer layer = i == certain ? Layer::vmap : static_cast<Layer>(random() % 6);
      const unsigned choice = random();
      actual = wrapped(layer, actual, choice, false);
      expected = wrapped(layer, expected, choice, true);
      layers += std::array{
          " vmap", " grad", " jvp", " jacobian", " compile", " recompute"}[static_cast<int>(layer)];
    }
    INFO("seed " << seed << ", from the inside:" << layers);
    for (const unsigned call : {0U, 1U}) {
      const Tensors inputs = RandomProgram::inputs(seed + call);
      Tensors results;
      CHECK_NOTHROW(results = actual(inputs));
      const Tensors wanted = expected(inputs);
      CHECK(results.size() == wanted.size());
      for (std::size_t i = 0; i < std::min(results.size(), wanted.size()); ++i)
        CHECK((same(results[i] + 1, wanted[i] + 1, 1e-9)));
    }
  }
}

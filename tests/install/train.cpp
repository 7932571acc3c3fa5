// A user's program, which scripts/check-install builds in every way that tape can be consumed.
#if __has_include("tape.hpp")
#include "tape.hpp"
#else
#include <tape/compile.h>
#include <tape/functional.h>
#include <tape/nn.h>
#endif

#include <iostream>

int main() {
  using namespace tape;
  Rng rng(1);
  const Tensor x = rng.uniform({256, 2}, -1, 1);
  const Tensor y = prod(x, 1, true);
  const nn::Dense hidden(2, 32, rng);
  const nn::Dense output(34, 1, rng);
  const nn::Sequential model({{2}},
                             {[&](const Tensor& v) { return concat({v, tanh(hidden(v))}, 1); }, output});
  optim::Adam optimizer(model.variables(), {.learning_rate = 0.03});
  const auto eager = [&] { return optimizer.minimize([&] { return mean_squared_error(model(x), y); }); };
  const auto compiled = compile(eager);
  Tensor loss;
  for (int step = 0; step < 300; ++step) loss = step < 30 ? eager() : compiled();
  std::cout << build_info() << ": trained to a loss of " << loss << '\n';
  const auto slopes = vmap(grad([&](const Tensor& point) { return model(expand_dims(point, 0)); }));
  if (slopes(x).shape() != x.shape()) return 1;

  try {
    model(zeros({1, 3}));
  } catch (const InvalidArgument&) {  // an exception crosses the library's edge with its type
    return loss.item<double>() < 0.005 ? 0 : 1;
  }
  return 1;
}

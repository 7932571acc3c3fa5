// tape's side of the rows that run an ONNX file under compile. It answers each line that it reads:
//   set_up KIND FOLDER   loads model.onnx and inputs.npz, for a KIND of "run" or "step"
//   check                takes a step, and prints the last 1,000 elements of its result
//   time SECONDS         the least microseconds of a step
#include <tape/compile.h>
#include <tape/io.h>
#include <tape/onnx.h>

#include <iostream>

#include "../least_time.h"

namespace bench::imported {
namespace {

using namespace tape;

std::function<Tensor()> step_of(const std::string& kind, const std::filesystem::path& folder) {
  const onnx::Model model = onnx::load(folder / "model.onnx");
  const NamedTensors stored = load(folder / "inputs.npz");
  Tensors inputs;
  for (const std::string& name : model.input_names()) inputs.push_back(stored.at(name));
  std::function<Tensor(const Tensors&)> step = [=](const Tensors& x) { return model(x)[0]; };
  if (kind == "step") {
    optim::Sgd sgd(model.trainable_variables(), {.learning_rate = 1e-4, .momentum = 0.9});
    step = [=](const Tensors& x) mutable { return sgd.minimize([&] { return mean(square(model(x)[0])); }); };
  }
  return [compiled = compile(step), inputs] { return compiled(inputs); };
}

void serve() {
  std::cout << build_info() << '\n' << std::flush;
  std::function<Tensor()> step;
  for (std::string command, kind, folder; std::cin >> command; std::cout << '\n' << std::flush) {
    double seconds = 0;
    if (command == "set_up" && std::getline(std::cin >> kind >> std::ws, folder)) {
      step = step_of(kind, folder);
    } else if (command == "check") {
      const Tensor result = step();
      std::cout.precision(9);
      for (const double value : slice(reshape(result, {-1}), 0, -1000, result.size()).to_vector<double>())
        std::cout << value << ' ';
    } else if (std::cin >> seconds) {
      std::cout << least_microseconds(step, seconds);
    }
  }
}

}  // namespace
}  // namespace bench::imported

int main() try { bench::imported::serve(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

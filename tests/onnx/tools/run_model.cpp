// Runs a model on the tensors of a file, saves its outputs, and prints the milliseconds of its best call.
// Usage: onnx_run_model MODEL INPUTS OUTPUTS eager|compiled
#include <tape/compile.h>
#include <tape/io.h>
#include <tape/onnx.h>

#include <chrono>
#include <iostream>

using namespace tape;

int main(int argc, char** argv) try {
  if (argc != 5) throw Error("usage: onnx_run_model MODEL INPUTS OUTPUTS eager|compiled");
  const onnx::Model model = onnx::load(argv[1]);
  const NamedTensors given = load(argv[2]);
  Tensors inputs;
  for (const std::string& name : model.input_names()) inputs.push_back(given.at(name));
  MultiFunction run = [&](const Tensors& x) { return model(x); };
  if (std::string_view(argv[4]) == "compiled") run = compile(run);

  const Tensors outputs = run(inputs);
  NamedTensors results;
  for (std::size_t i = 0; i < outputs.size(); ++i) results[model.output_names()[i]] = outputs[i];
  save(argv[3], results);

  std::chrono::duration<double, std::milli> best = std::chrono::hours(1);
  for (int call = 0; call < 5; ++call) {
    const auto start = std::chrono::steady_clock::now();
    run(inputs);
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  std::cout << best.count() << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

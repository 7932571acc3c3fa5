// tape's side of the sweep. It prints the names of the timings, and then answers each line that it reads:
//   write ROW FILE     stores the row's inputs and results as .npz, for the peer to read and to compare with
//   time NAME SECONDS  the least microseconds of ROW.fwd, the op, or of ROW.bwd, the op and its gradients
#include <tape/io.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <optional>

#include "../least_time.h"
#include "rows.h"

namespace bench::sweep {
namespace {

using namespace tape;

bool is_float(const Tensor& x) { return x.defined() && x.dtype() >= DType::float16; }

Tensor made(const Input& input, Rng& rng) {
  const Shape shape(input.shape);
  switch (input.kind) {
    case Input::Kind::normal: return rng.normal(shape, input.dtype);
    case Input::Kind::uniform: return rng.uniform(shape, input.low, input.high, input.dtype);
    case Input::Kind::integers:
      return cast(rng.integers(shape, std::llround(input.low), std::llround(input.high)), input.dtype);
    case Input::Kind::distinct:
      return reshape(slice(rng.permutation(std::llround(input.high)), 0, 0, shape[0]), shape);
    case Input::Kind::ascending: return sort(rng.normal(shape, input.dtype));
    case Input::Kind::positive_definite: break;
  }
  const Tensor root = rng.normal(shape, input.dtype);
  return einsum("...ik,...jk->...ij", {root, root}) / (2 * shape[-1]) + eye(shape[-1], input.dtype) / 2;
}

class PreparedRow {
 public:
  explicit PreparedRow(const Row& row) : row_(row) {
    const std::array places = {&arguments_.a, &arguments_.b, &arguments_.c};
    for (std::size_t i = 0; i < row.inputs.size(); ++i) {
      *places[i] = made(row.inputs[i], rng_);
      if (is_float(*places[i])) floats_.push_back(*places[i]);
    }
    if (row.timed != Timed::both) return;
    const Tensor sample = forward();
    seed_ = rng_.normal(sample.shape(), sample.dtype());
  }

  std::string_view name() const { return row_.name; }
  Tensor forward() const { return row_.op(arguments_); }
  Tensors backward() const {
    GradientTape tape({.watch_accessed_variables = false});
    tape.watch(floats_);
    return tape.gradient(forward(), floats_, {{seed_}});
  }

  // NumPy has no bfloat16, so a suffix of the key stands for it.
  void write(const std::string& path) const {
    NamedTensors stored;
    const auto store = [&](const std::string& key, const Tensor& x) {
      if (!x.defined()) return;
      const bool brain = x.dtype() == DType::bfloat16;
      stored[brain ? key + ".bfloat16" : key] = brain ? cast(x, DType::float32) : x;
    };
    store("input0", arguments_.a);
    store("input1", arguments_.b);
    store("input2", arguments_.c);
    store("seed", seed_);
    store(row_.timed == Timed::random ? "sample" : "result", forward());
    const Tensors gradients = seed_.defined() ? backward() : Tensors();
    for (std::size_t i = 0; i < gradients.size(); ++i) store("gradient" + std::to_string(i), gradients[i]);
    save(path, stored);
  }

 private:
  const Row& row_;
  Rng rng_{1};
  Arguments arguments_{{}, {}, {}, rng_};
  Tensors floats_;
  Tensor seed_;
};

void serve() {
  const std::span<const Row> table = rows();
  for (const Row& row : table) {
    std::cout << row.name << ".fwd ";
    if (row.timed == Timed::both) std::cout << row.name << ".bwd ";
  }
  std::cout << '\n' << std::flush;
  std::optional<PreparedRow> prepared;
  for (std::string command, name, argument; std::getline(std::cin >> command >> name >> std::ws, argument);) {
    const std::string_view row_name = std::string_view(name).substr(0, name.find('.'));
    const auto row = std::ranges::find(table, row_name, &Row::name);
    if (row == table.end()) throw std::invalid_argument("there is no row " + name);
    if (!prepared || prepared->name() != row_name) prepared.emplace(*row);
    if (command == "write") {
      prepared->write(argument);
    } else {
      const double seconds = std::stod(argument);
      std::cout << (name.ends_with(".bwd") ? least_microseconds([&] { prepared->backward(); }, seconds)
                                           : least_microseconds([&] { prepared->forward(); }, seconds));
    }
    std::cout << '\n' << std::flush;
  }
}

}  // namespace
}  // namespace bench::sweep

int main() try { bench::sweep::serve(); } catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

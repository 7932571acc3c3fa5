// The rows of the sweep: one op on ordinary inputs each. torch_rows.py has their twins, under the same names.
#pragma once

#include <tape/nn.h>
#include <tape/tape.h>

#include <span>
#include <vector>

namespace bench::sweep {

struct Input {
  enum class Kind : std::uint8_t { normal, uniform, integers, distinct, ascending, positive_definite };
  Kind kind;
  std::vector<std::int64_t> shape;
  tape::DType dtype = tape::DType::float32;
  double low = 0, high = 0;
};

// What a row's op is called with.
struct Arguments {
  tape::Tensor a, b, c;
  tape::Rng& rng;
};

enum class Timed : std::uint8_t {
  forward,
  both,   // the op alone, and the op with its gradients
  random  // as `forward`, but the peer's numbers are others
};

struct Row {
  const char* name;
  Timed timed;
  tape::Tensor (*op)(const Arguments& arguments);
  std::vector<Input> inputs;
};

std::span<const Row> rows();

}  // namespace bench::sweep

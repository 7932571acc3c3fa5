// What the two sides of the benchmark share. Each is a program of its own, so neither loads the other's
// runtime.
#pragma once

#include <cstdint>
#include <functional>
#include <random>
#include <string>
#include <vector>

namespace bench {

using Floats = std::vector<float>;
using Indices = std::vector<std::int64_t>;

// The same inputs on both sides, provided that they are asked for in the same order.
class Inputs {
 public:
  Floats normal(const Indices& shape, float deviation = 1);
  Indices integers(std::int64_t high, std::int64_t count);
  // `count` different numbers below `high`.
  Indices distinct(std::int64_t high, std::int64_t count);

 private:
  std::mt19937_64 engine_{1};
};

// A matrix gets more rows. A vector stays as it is.
inline Indices scaled_rows(Indices shape, std::int64_t scale) {
  if (shape.size() > 1) shape[0] *= scale;
  return shape;
}

struct Step {
  std::function<void()> run;
  // What the step computes, before any update: the loss and the gradients, or a kernel's output.
  std::function<std::vector<Floats>()> results;
  // The same step under a new compile(), if it has such a form.
  std::function<Step()> compiled{};
  // A weighted sum of the results in float64, if the peer's is compared with it.
  std::function<double()> checksum{};
};

struct Workload {
  std::string name;
  // `scale` multiplies the batch, the rows or the count of ops.
  std::function<Step(Inputs& inputs, std::int64_t scale)> set_up;
  double bytes_moved = 0;  // the least that a kernel must read and write
  double flops = 0;        // in the products of one step
};

// Each side defines these three.
std::vector<Workload> workloads();
void use_threads(int count);
std::string engine_description();

// Those of tape's side whose peer is written in Python.
std::vector<Workload> functional_workloads();
std::vector<Workload> science_workloads();
std::vector<Workload> stencil_workloads();
std::vector<Workload> linalg_workloads();

struct HeapUse {
  std::int64_t allocations, peak_bytes;
};
// From now on, counts at malloc. Until then it costs the timed runs nothing.
void start_counting_heap();
HeapUse heap_use();

}  // namespace bench

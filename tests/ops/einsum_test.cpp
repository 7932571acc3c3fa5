#include <algorithm>
#include <map>
#include <random>

#include "support/checks.h"

namespace {

// The definition: one loop over every value of every letter. The equation has an arrow and no ellipsis.
Tensor einsum_by_loops(const std::vector<std::string>& terms, const std::string& output,
                       const Tensors& operands) {
  std::map<char, std::int64_t> extents, at;
  std::vector<Values> values;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    values.push_back(operands[i].to_vector<double>());
    for (std::size_t axis = 0; axis < terms[i].size(); ++axis) {
      std::int64_t& extent = extents.try_emplace(terms[i][axis], 1).first->second;
      if (extent == 1) extent = operands[i].dim(axis);
    }
  }
  const auto offset = [&](const std::string& letters, const Shape& shape) {
    std::int64_t position = 0;
    for (std::size_t axis = 0; axis < letters.size(); ++axis)
      position = position * shape[axis] + at[letters[axis]] % shape[axis];
    return position;
  };
  std::vector<std::int64_t> shape;
  for (const char letter : output) shape.push_back(extents[letter]);
  Values result(zeros(shape).size());
  std::int64_t count = 1;
  for (const auto& entry : extents) count *= entry.second;
  for (std::int64_t n = 0; n < count; ++n) {
    std::int64_t rest = n;
    for (const auto& [letter, extent] : extents) {
      at[letter] = rest % extent;
      rest /= extent;
    }
    double product = 1;
    for (std::size_t i = 0; i < terms.size(); ++i)
      product *= values[i][offset(terms[i], operands[i].shape())];
    result[offset(output, shape)] += product;
  }
  return from_span(result, shape);
}

}  // namespace

TEST_CASE("random einsum equations match the definition, and finite differences", "[ops][einsum]") {
  std::mt19937 random(5);
  Rng rng(5);
  for (int trial = 0; trial < 300; ++trial) {
    std::map<char, int> extents;
    for (const char letter : {'a', 'b', 'c', 'D', 'e'})
      extents[letter] = random() % 25 == 0 ? 0 : 1 + random() % 3;
    std::vector<std::string> terms(1 + random() % 4);
    std::string equation, output;
    Tensors operands;
    for (std::string& term : terms) {
      const char broadcast = "abcDe-----"[random() % 10];
      std::vector<int> shape;
      for (auto rank = random() % 5; rank > 0; --rank) {
        term += "abcDe"[random() % 5];
        shape.push_back(term.back() == broadcast ? 1 : extents[term.back()]);
        if (random() % 3 == 0 && output.find(term.back()) == std::string::npos)
          output.insert(random() % (output.size() + 1), 1, term.back());
      }
      equation += (operands.empty() ? "" : ",") + term;
      operands.push_back(rng.normal(shape, DType::float64));
    }
    equation += "->" + output;
    INFO(equation << " in trial " << trial);
    CHECK(same(einsum(equation, operands), einsum_by_loops(terms, output, operands), 1e-12));
    if (trial % 10 == 0)
      CHECK_NOTHROW(check_gradients([&](const Tensors& x) { return Tensors{einsum(equation, x)}; }, operands,
                                    {.order = 2}));
  }
}

TEST_CASE("einsum has NumPy's ellipsis and implicit output", "[ops][einsum]") {
  Rng rng(1);
  const Tensor a = rng.normal({5, 1, 2, 3}), b = rng.normal({4, 3, 2}), m = rng.normal({3, 3});
  CHECK(same(einsum("...ij, ...jk -> ...ik", {a, b}), matmul(a, b), 1e-6));
  CHECK(same(einsum("...ij,...jk", {a, b}), matmul(a, b), 1e-6));
  CHECK(same(einsum("i...j->j...i", {a}), transpose(a, {3, 1, 2, 0})));
  CHECK(same(einsum("i...", {b}), transpose(b, {1, 2, 0})));
  CHECK(same(einsum("...ij->ij", {m}), m));
  CHECK(same(einsum("ij->...ji", {m}), transpose(m)));
  CHECK(same(einsum("aB", {m}), transpose(m)));
  CHECK(same(einsum("ii", {m}), sum(m * eye(3)), 1e-6));
  CHECK(same(einsum(",...", {tensor(2), m}), m * 2));
  CHECK(near(einsum("", {tensor(2)}), {2}));
  CHECK(einsum("...,...", {ones(std::vector(16, 1)), ones({2})}).rank() == 16);
}

TEST_CASE("einsum picks an order that keeps its intermediates small", "[ops][einsum]") {
  const Tensor tall = ones({300, 2}), wide = ones({2, 300}), column = ones({300});
  CHECK(extra_bytes([&] { CHECK(near(einsum("ij,jk,k->i", {tall, wide, column}), Values(300, 600))); }) <
        20000);
  CHECK(extra_bytes([&] { CHECK(near(einsum("i,j,i,j", {column, column, column, column}), {90000})); }) <
        20000);
}

TEST_CASE("einsum says what is wrong with an equation", "[ops][einsum]") {
  const auto refuses = [](const char* equation, const Tensors& operands, std::vector<std::string> words) {
    words.insert(words.end(), {"einsum:", equation, __FILE__});
    return throws<InvalidArgument>([&] { return einsum(equation, operands); }, words);
  };
  const Tensor m = ones({2, 3});
  CHECK(refuses("ij,jk", {m}, {"2 operands", "got 1"}));
  CHECK(refuses("", {}, {"got 0"}));
  CHECK(refuses("ijk", {m}, {"[2, 3]"}));
  CHECK(refuses("i", {m}, {"[2, 3]"}));
  CHECK(refuses("ij,jk", {m, ones({4, 5})}, {"'j'", "[2, 3]", "[4, 5]"}));
  CHECK(refuses("...,...", {m, ones({2})}, {"[2, 3]", "[2]"}));
  CHECK(refuses("ii", {ones({1, 3})}, {"'i'", "[1, 3]"}));
  CHECK(refuses("ij->k", {m}, {"'k'"}));
  CHECK(refuses("ij->ii", {m}, {"twice"}));
  CHECK(refuses("...j->j", {m}, {"needs a '...'"}));
  for (const char* malformed : {"i1", "i..", "......", "ij-", "ij->i->j", "ij->i,j", "i.j"})
    CHECK(refuses(malformed, {m}, {"letters"}));
}

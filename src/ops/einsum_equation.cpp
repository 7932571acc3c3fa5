#include "ops/einsum_equation.h"

#include <algorithm>
#include <map>
#include <string>

#include "tape/core/fail.h"

namespace tape::detail {
namespace {

struct Subscripts {
  AxisLabels letters;
  int ellipsis = -1;  // how many letters come before it, if there is one

  AxisLabels with_ellipsis_of(int rank) const {
    AxisLabels labels = letters;
    for (int label = -1; label >= -rank; --label) labels.insert(labels.begin() + ellipsis, label);
    return labels;
  }
};

Subscripts read_subscripts(std::string_view text, std::string_view equation) {
  Subscripts subscripts;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z')) {
      subscripts.letters.push_back(c);
    } else if (text.substr(i, 3) == "..." && subscripts.ellipsis < 0) {
      subscripts.ellipsis = static_cast<int>(subscripts.letters.size());
      i += 2;
    } else if (c != ' ') {
      fail("in '{}', the subscripts '{}' must be letters, with at most one '...'", equation, text);
    }
  }
  return subscripts;
}

// NumPy's rule: the axes under `...`, then the letters that appear once, in the order of their codes.
Subscripts implicit_output(const std::map<int, int>& appearances) {
  Subscripts output{{}, 0};
  for (const auto& [letter, count] : appearances) {
    if (count == 1) output.letters.push_back(letter);
  }
  return output;
}

}  // namespace

EinsumEquation parse_einsum(std::string_view equation, std::span<const Tensor> operands) {
  const std::size_t arrow = equation.find("->");
  std::string_view inputs = equation.substr(0, arrow);
  const std::size_t terms = std::ranges::count(inputs, ',') + 1;
  if (terms != operands.size())
    fail("'{}' has subscripts for {} operands, but got {}", equation, terms, operands.size());

  EinsumEquation parsed;
  std::map<int, int> appearances;
  int ellipsis_rank = 0;
  for (std::size_t i = 0; i < terms; ++i) {
    const std::string_view text = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(text.size() + 1, inputs.size()));
    const Subscripts subscripts = read_subscripts(text, equation);
    const int unnamed = operands[i].rank() - static_cast<int>(subscripts.letters.size());
    if (unnamed < 0 || (unnamed > 0 && subscripts.ellipsis < 0))
      fail("in '{}', the subscripts '{}' do not fit shape {} (operand {})", equation, text,
           operands[i].shape(), i);
    for (const int letter : subscripts.letters) ++appearances[letter];
    ellipsis_rank = std::max(ellipsis_rank, unnamed);
    parsed.inputs.push_back(subscripts.with_ellipsis_of(unnamed));
  }

  const Subscripts output = arrow == std::string_view::npos
                                ? implicit_output(appearances)
                                : read_subscripts(equation.substr(arrow + 2), equation);
  for (const int letter : output.letters) {
    const std::string name(1, static_cast<char>(letter));
    if (!appearances.contains(letter)) fail("in '{}', the output's '{}' is in no operand", equation, name);
    if (std::ranges::count(output.letters, letter) > 1)
      fail("in '{}', the output has '{}' twice", equation, name);
  }
  if (ellipsis_rank > 0 && output.ellipsis < 0)
    fail("in '{}', the output needs a '...' for the {} axes that the operands' covers", equation,
         ellipsis_rank);
  parsed.output = output.with_ellipsis_of(ellipsis_rank);
  return parsed;
}

}  // namespace tape::detail

// Showing the loss in a terminal.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "../common/progress_bar.h"

// The mean loss in each of a fixed number of columns, which share the whole run between them.
struct LossCurve {
  static constexpr std::int64_t columns = 64;
  std::vector<double> totals = std::vector<double>(columns), counts = totals;

  void add(std::int64_t step, std::int64_t steps, double loss) {
    const auto column = static_cast<std::size_t>(step * columns / steps);
    totals[column] += loss;
    ++counts[column];
  }

  // On a logarithmic scale, since the first losses dwarf the rest.
  void draw() const {
    constexpr int rows = 12;
    std::vector<double> heights;
    for (std::size_t column = 0; column < totals.size(); ++column) {
      if (const double height = std::log(totals[column] / counts[column]); std::isfinite(height))
        heights.push_back(height);
    }
    if (heights.empty()) return;
    const auto [low, high] = std::ranges::minmax(heights);
    const double spacing = std::max(high - low, 1e-3) / (rows - 1);
    fmt::print("training loss\n");
    for (int row = rows - 1; row >= 0; --row) {
      std::string line;
      for (const double height : heights) line += std::lround((height - low) / spacing) == row ? '*' : ' ';
      line.erase(line.find_last_not_of(' ') + 1);
      fmt::print("{:7.3f} |{}\n", std::exp(low + row * spacing), line);
    }
    fmt::print("{:7} +{:-<{}} steps\n", "", "", heights.size());
  }
};

inline void print_results(const LossCurve& losses, std::chrono::duration<double> elapsed, double accuracy) {
  losses.draw();
  fmt::print("trained in {:.1f} s\ntest accuracy {:.4f}\n", elapsed.count(), accuracy);
}

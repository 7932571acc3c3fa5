// Showing the loss in a terminal.
#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <string>
#include <vector>

// One epoch's bar, which is redrawn on a terminal. Elsewhere, only the line that ends the epoch is printed.
class ProgressBar {
 public:
  ProgressBar(int epoch, int epochs, std::int64_t steps)
      : label_(fmt::format("epoch {}/{}", epoch, epochs)), steps_(steps) {}

  void advance(double loss) {
    constexpr std::int64_t width = 30;
    total_loss_ += loss;
    const bool last = ++done_ == steps_;
    const double mean_loss = total_loss_ / static_cast<double>(done_);
    if (terminal_ && (done_ % 16 == 0 || last)) {
      const std::string bar(static_cast<std::size_t>(done_ * width / steps_), '#');
      fmt::print("\r{} [{:.<{}}] loss {:.4f}{}", label_, bar, width, mean_loss, last ? "\n" : "");
    } else if (last) {
      fmt::print("{} loss {:.4f}\n", label_, mean_loss);
    }
    std::fflush(stdout);
  }

 private:
  std::string label_;
  std::int64_t steps_, done_ = 0;
  double total_loss_ = 0;
  bool terminal_ = isatty(STDOUT_FILENO) != 0;
};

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

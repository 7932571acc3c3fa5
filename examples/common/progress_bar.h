#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <string>
#include <utility>

// A bar with the mean loss of some steps, which is redrawn on a terminal. Elsewhere, only its last state is
// printed.
class ProgressBar {
 public:
  ProgressBar(std::string label, std::int64_t steps) : label_(std::move(label)), steps_(steps) {}
  // For an epoch, whose steps are too quick to draw each.
  ProgressBar(int epoch, int epochs, std::int64_t steps)
      : label_(fmt::format("epoch {}/{}", epoch, epochs)), steps_(steps), steps_per_redraw_(16) {}

  void advance(double loss) {
    constexpr std::int64_t width = 30;
    total_loss_ += loss;
    const bool last = ++done_ == steps_;
    const double mean_loss = total_loss_ / static_cast<double>(done_);
    if (terminal_ && (done_ % steps_per_redraw_ == 0 || last)) {
      const std::string bar(static_cast<std::size_t>(done_ * width / steps_), '#');
      fmt::print("\r{} [{:.<{}}] loss {:.4f}{}", label_, bar, width, mean_loss, last ? "\n" : "");
    } else if (last) {
      fmt::print("{} loss {:.4f}\n", label_, mean_loss);
    }
    std::fflush(stdout);
  }

 private:
  std::string label_;
  std::int64_t steps_, steps_per_redraw_ = 1, done_ = 0;
  double total_loss_ = 0;
  bool terminal_ = isatty(STDOUT_FILENO) != 0;
};

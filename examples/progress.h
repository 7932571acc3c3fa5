#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <string>

// A bar that is redrawn on a terminal. Elsewhere, only the line that ends each epoch is printed.
inline void show_progress(int epoch, int epochs, std::int64_t done, std::int64_t steps, double loss) {
  static const bool terminal = isatty(STDOUT_FILENO) != 0;
  constexpr std::int64_t width = 30;
  if (terminal && (done % 16 == 0 || done == steps)) {
    const std::string bar(static_cast<std::size_t>(done * width / steps), '#');
    fmt::print("\repoch {}/{} [{:.<{}}] loss {:.4f}{}", epoch, epochs, bar, width, loss,
               done == steps ? "\n" : "");
  } else if (done == steps) {
    fmt::print("epoch {}/{} loss {:.4f}\n", epoch, epochs, loss);
  }
  std::fflush(stdout);
}

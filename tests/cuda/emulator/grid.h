#pragma once

#include <emulator.h>

namespace tape::emulator {

inline constexpr unsigned most_block_threads = 1024;

// Runs every thread of a launch. Only one grid may run at a time.
void run_grid(unsigned blocks, unsigned threads, Order order, const std::function<void()>& body);

}  // namespace tape::emulator

#pragma once

#include <unistd.h>

#include <utility>

#include "tape/api/runtime.h"

namespace tape::detail::io {

// Owns a file descriptor, or none if it is negative.
class Descriptor : Pinned {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  ~Descriptor() { close(); }

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  void adopt(int number) {
    close();
    number_ = number;
  }
  bool close() { return !is_open() || ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

}  // namespace tape::detail::io

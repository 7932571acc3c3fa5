// What the parameters of the public calls convert their arguments to.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <type_traits>
#include <vector>

#include "tape/detail/small_vector.h"

namespace tape::detail {

struct Access;  // the library's one way into the private parts of the public classes

template <class T>
concept IntegerType = std::integral<T> && !std::same_as<T, bool>;
template <class T>
concept Arithmetic = std::is_arithmetic_v<T>;

template <std::integral I>
constexpr bool above_int64(I value) {
  return value > I{0} && static_cast<std::uint64_t>(value) > static_cast<std::uint64_t>(INT64_MAX);
}

// An axis, index or count: any integer type, but neither bool nor a float.
class Integer {
 public:
  template <IntegerType I>
  constexpr Integer(I value) : value_(above_int64(value) ? INT64_MAX : static_cast<std::int64_t>(value)) {}
  constexpr operator std::int64_t() const { return value_; }

 private:
  std::int64_t value_;
};

using Dims = SmallVector<std::int64_t, 4>;

// A braced list or a vector of integers.
struct Integers {
  Integers() = default;
  Integers(std::initializer_list<Integer> list) {
    for (const Integer value : list) values.push_back(value);
  }
  template <IntegerType I>
  Integers(const std::vector<I>& list) {
    for (const I value : list) values.push_back(Integer(value));
  }
  Dims values;
};

// A C++ number, kept exactly until the dtype that it must take is known.
struct Number {
  constexpr Number() = default;
  template <Arithmetic T>
  constexpr Number(T value) : real(static_cast<double>(value)) {
    if constexpr (std::integral<T>) {
      is_integer = !above_int64(value);
      integer = static_cast<std::int64_t>(value);
    }
  }
  double real = 0;
  std::int64_t integer = 0;
  bool is_integer = false;
};

// A number, or a braced list of Nested. It refers to the list, so it is for parameters only.
struct Nested {
  template <Arithmetic T>
  Nested(T value) : number(value) {}
  Nested(std::initializer_list<Nested> list) : items(list), is_list(true) {}
  Number number;
  std::initializer_list<Nested> items;
  bool is_list = false;
};

// The caller's file and line, when `here()` is a default argument.
struct Location {
  static constexpr Location here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
  const char* file = nullptr;
  int line = 0;
};

// The one argument of operator[], which can have no default argument beside it.
struct RowIndex {
  template <IntegerType I>
  constexpr RowIndex(I position, Location at = Location::here()) : index(position), where(at) {}
  Integer index;
  Location where;
};

// The base of tapes and scope guards, which are tied to their thread and their scope.
class Pinned {
 public:
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;

 protected:
  Pinned() = default;
  ~Pinned() = default;
};

}  // namespace tape::detail

// Throwing errors that name the op and the caller's line.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tape/api/errors.h"
#include "tape/api/runtime.h"
#include "tape/api/shape.h"

namespace tape::detail {

std::string printable(const Shape& shape);
std::string printable(const Dims& dims);
std::string printable(Device device);
std::string printable(Number number);
std::string_view printable(DType dtype);
inline std::int64_t printable(Integer value) { return value; }
inline std::string_view printable(const char* text) { return text; }
inline std::string_view printable(std::string_view text) { return text; }
inline std::string_view printable(const std::string& text) { return text; }
template <Arithmetic T>
T printable(T value) {
  return value;
}

template <class... Args>
using Message = fmt::format_string<decltype(printable(std::declval<const Args&>()))...>;

// "op: problem (at file:line)", as far as the call in progress is known.
std::string with_call_site(std::string_view problem);

template <class Exception = InvalidArgument, class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Message<Args...> message, const Args&... args) {
  throw Exception(with_call_site(fmt::format(message, printable(args)...)));
}

}  // namespace tape::detail

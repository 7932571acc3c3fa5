// fmt formatters for Tensor, Shape, DType and Device. The text is that of operator<<.
#pragma once

#include <fmt/format.h>

#include <sstream>

#include "tape/tape.h"

namespace tape::detail {

// Takes a string's fill, alignment and width.
struct StreamFormatter : fmt::formatter<fmt::string_view> {
  template <class T, class Context>
  auto format(const T& value, Context& context) const {
    std::ostringstream text;
    text << value;
    return fmt::formatter<fmt::string_view>::format(text.str(), context);
  }
};

}  // namespace tape::detail

template <>
struct fmt::formatter<tape::Tensor> : tape::detail::StreamFormatter {};
template <>
struct fmt::formatter<tape::Shape> : tape::detail::StreamFormatter {};
template <>
struct fmt::formatter<tape::DType> : tape::detail::StreamFormatter {};
template <>
struct fmt::formatter<tape::Device> : tape::detail::StreamFormatter {};

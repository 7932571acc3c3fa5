// Reading the values of command-line options.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <cstddef>
#include <limits>
#include <stdexcept>
#include <string_view>
#include <vector>

// Moves `i` from a flag to its value.
inline std::string_view take_value(const std::vector<std::string_view>& arguments, std::size_t& i) {
  if (++i == arguments.size() || arguments[i].empty() || arguments[i].starts_with("--"))
    throw std::invalid_argument(fmt::format("{} needs a value", arguments[i - 1]));
  return arguments[i];
}

template <class T>
T parse_number(std::string_view flag, std::string_view text, T least) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least) {
    throw std::invalid_argument(fmt::format("{} takes a whole number from {} to {}, not '{}'", flag, least,
                                            std::numeric_limits<T>::max(), text));
  }
  return value;
}

inline bool is_second(std::string_view flag, std::string_view text, std::string_view first,
                      std::string_view second) {
  if (text != first && text != second)
    throw std::invalid_argument(fmt::format("{} takes {} or {}, not '{}'", flag, first, second, text));
  return text == second;
}

#include "tape/core/fail.h"

#include <array>
#include <ostream>

#include "tape/core/access.h"
#include "tape/core/thread_state.h"

namespace tape {
namespace detail {

std::string printable(const Dims& dims) {
  std::string text = "[";
  for (const std::int64_t extent : dims) text += fmt::format("{}{}", text.size() > 1 ? ", " : "", extent);
  return text + "]";
}

std::string printable(const Shape& shape) { return printable(Dims(shape.begin(), shape.end())); }

std::string printable(Device device) {
  return device == Device::cpu() ? "cpu" : fmt::format("cuda:{}", Access::cuda_index(device));
}

std::string printable(Number number) {
  return number.is_integer ? fmt::format("{}", number.integer) : fmt::format("{}", number.real);
}

std::string_view printable(DType dtype) {
  static constexpr std::array<std::string_view, 8> names = {"boolean", "uint8",    "int32",   "int64",
                                                            "float16", "bfloat16", "float32", "float64"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < names.size() ? names[index] : "unknown";
}

std::string with_call_site(std::string_view problem) {
  const CallSite* call = this_thread.call;
  if (call == nullptr) return std::string(problem);
  std::string text = fmt::format("{}{}: {}", this_thread.in_rule ? "derivative of " : "", call->op, problem);
  if (call->where.file != nullptr) text += fmt::format(" (at {}:{})", call->where.file, call->where.line);
  return text;
}

void fail_rank(std::size_t rank) { fail("rank {} is above the limit of {}", rank, max_rank); }

void fail_axis(std::int64_t axis, std::size_t rank) {
  fail("axis {} is out of range for rank {}", axis, rank);
}

void fail_to_allocate(std::size_t count, std::size_t element_bytes) {
  fail<OutOfMemory>("out of memory for {:.0f} bytes",
                    static_cast<double>(count) * static_cast<double>(element_bytes));
}

}  // namespace detail

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << detail::printable(shape); }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << detail::printable(dtype); }
std::ostream& operator<<(std::ostream& out, Device device) { return out << detail::printable(device); }

}  // namespace tape

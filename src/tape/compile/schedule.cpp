#include "tape/compile/schedule.h"

#include <fmt/format.h>

namespace tape::detail {

void Step::note_op(const char* op) {
  const auto known = std::ranges::find(ops, op, &std::pair<const char*, std::uint32_t>::first);
  if (known == ops.end()) {
    ops.emplace_back(op, 1);
  } else {
    ++known->second;
  }
}

std::string Step::name_with_ops() const {
  std::string text = name;
  for (const auto& [op, count] : ops) {
    text += op == ops[0].first ? "(" : ", ";
    text += count > 1 ? fmt::format("{} {}", count, op) : op;
  }
  return ops.empty() ? text : text + ")";
}

}  // namespace tape::detail

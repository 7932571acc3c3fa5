// The last step of a SmallCodeBuilder: from numbered registers to places in one buffer.
#include "tape/api/trace_error.h"
#include "tape/compile/small_code.h"
#include "tape/core/fail.h"

namespace tape::detail {

void SmallCodeBuilder::fail_too_many_values() {
  fail<TraceError>(
      "the trace has too many small values. A loop is unrolled, so compile its body and call that in the "
      "loop");
}

// One pass from the end. A register gets its place at its last use, and gives it up at its definition.
SmallCode SmallCodeBuilder::finish(BufferId registers, std::int64_t& bytes) {
  constexpr std::uint32_t vector_bytes = padded_register_bytes;
  constexpr std::uint32_t unplaced = 0;
  SmallCode code{{}, {}, std::move(constants_), registers};
  auto end =
      static_cast<std::uint32_t>(divide_up(std::ssize(code.constants) + 1, vector_bytes) * vector_bytes);
  std::array<std::vector<std::uint32_t>, lanes * 8 / vector_bytes + 1>
      free_places;  // by the count of vectors
  const auto places_for = [&](const Register& x) -> std::vector<std::uint32_t>& {
    return free_places[x.count == 1 ? 0 : (x.count * x.element_bytes + vector_bytes - 1) / vector_bytes];
  };
  const auto give_place = [&](Register& x) {
    std::vector<std::uint32_t>& places = places_for(x);
    if (places.empty()) {
      const auto vectors = static_cast<std::uint32_t>(&places - free_places.data());
      for (std::uint32_t at = 0; at < (vectors == 0 ? vector_bytes : 1); at += 8) places.push_back(end + at);
      end += std::max(vectors, 1U) * vector_bytes;
      if (end > INT32_MAX) fail_too_many_values();
    }
    x.offset = places.back();
    places.pop_back();
  };
  const auto place = [&](Element element) {
    Register& x = registers_[element / lanes];
    if (x.offset == unplaced && !x.is_constant) give_place(x);
    return x.offset + element % lanes * x.element_bytes;
  };

  auto kept = instructions_.end();
  for (std::size_t next = instructions_.size(); next-- > 0;) {
    SmallInstruction i = instructions_[next];
    const bool defines = i.form != Form::store && i.form != Form::stop;
    if (defines && registers_[i.out / lanes].offset == unplaced) continue;
    if (i.form == Form::collect) {
      const std::uint32_t list = std::exchange(i.b, static_cast<std::uint32_t>(code.lists.size()));
      for (std::uint32_t j = 0; j < i.count; ++j) code.lists.push_back(place(lists_[list + j]));
    } else if (i.form != Form::load && i.form != Form::stop) {
      i.a = place(i.a);
    }
    if (i.form == Form::map || i.form == Form::product) i.b = place(i.b);
    if (i.form == Form::map) i.c = place(i.c);
    if (defines) {
      const Register& out = registers_[i.out / lanes];
      places_for(out).push_back(i.out = out.offset);
    }
    *--kept = i;
  }
  instructions_.erase(instructions_.begin(), kept);
  code.instructions = std::move(instructions_);
  bytes = end + vector_bytes;
  return code;
}

}  // namespace tape::detail

// Adds nodes to a Program as the thread makes them. Ops, specs and sites that repeat are stored once.
#pragma once

#include <optional>

#include "tape/program/program.h"

namespace tape::detail {

inline constexpr std::size_t most_traced_ops = 4'000'000;

class NodeWriter : Pinned {
 public:
  // The NoRecording guards that live now do not count.
  explicit NodeWriter(Program& program) : program_(program) { program.sites.emplace_back(); }

  NodeId add(Role role, std::uint32_t index, std::uint32_t spec, std::span<const NodeId> from = {}) {
    return program_.add({role, is_recorded(), true, expanding, index, spec, site_number()}, from);
  }
  NodeId add_value(Role role, std::uint32_t index, const TensorSpec& spec) {
    return add(role, index, program_.specs.number_of(spec));
  }
  // Gives the first output. Throws TraceError past the limit.
  NodeId add_op(OpRef op, std::span<const NodeId> from, std::span<const TensorSpec> outputs);
  bool is_recorded() const { return this_thread.unrecorded == own_unrecorded_; }

  bool expanding = false;  // a composite op

 private:
  std::uint32_t spec_number(const TensorSpec& spec, std::span<const NodeId> from);
  std::uint32_t operation_of(OpRef op);
  std::uint32_t operation_with_attributes(OpRef op, std::uint64_t type_hash);
  std::uint32_t site_number();

  Program& program_;
  int own_unrecorded_ = this_thread.unrecorded;
  IdTable operations_, sites_;
  std::vector<std::optional<AttributeList>> attribute_lists_;  // of each operation
};

}  // namespace tape::detail

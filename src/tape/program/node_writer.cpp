#include "tape/program/node_writer.h"

#include "tape/api/trace_error.h"
#include "tape/core/fail.h"

namespace tape::detail {

NodeId NodeWriter::add_op(OpRef op, std::span<const NodeId> from, std::span<const TensorSpec> outputs) {
  if (!expanding && ++program_.op_count > most_traced_ops) {
    fail<TraceError>(
        "the trace has passed the limit of {} ops. A loop is unrolled, so compile its body and call "
        "that in the loop",
        most_traced_ops);
  }
  const bool several = op.type->run == nullptr;
  const NodeId id = add(Role::op, operation_of(op), several ? 0 : spec_number(outputs[0], from), from);
  for (std::uint32_t i = 0; several && i < outputs.size(); ++i)
    add(Role::part, i, program_.specs.number_of(outputs[i]), {&id, 1});
  return several ? id + 1 : id;
}

std::uint32_t NodeWriter::spec_number(const TensorSpec& spec, std::span<const NodeId> from) {
  return !from.empty() && spec == program_.spec(from[0]) ? program_.nodes[from[0]].spec
                                                         : program_.specs.number_of(spec);
}

std::uint32_t NodeWriter::operation_of(OpRef op) {
  const std::uint64_t type_hash = mix_hash(0, reinterpret_cast<std::uintptr_t>(op.type));
  if (op.type->list_attributes == nullptr) {
    const auto has_type = [&](std::uint32_t i) { return program_.operations[i].type == op.type; };
    if (const std::uint32_t known = operations_.find(type_hash, has_type); known != IdTable::absent)
      return known;
  }
  return operation_with_attributes(op, type_hash);
}

[[gnu::noinline]] std::uint32_t NodeWriter::operation_with_attributes(OpRef op, std::uint64_t type_hash) {
  std::optional<AttributeList> attributes;
  if (op.type->list_attributes != nullptr) attributes = op.listed_attributes(false);
  const auto matches = [&](std::uint32_t i) {
    return program_.operations[i].type == op.type && (!attributes || *attributes == *attribute_lists_[i]);
  };
  const std::uint64_t hash = attributes ? mix_hash(type_hash, attributes->hash()) : type_hash;
  return operations_.find_or_add(hash, matches, [&] {
    program_.operations.emplace_back(op);
    attribute_lists_.push_back(std::move(attributes));
    return program_.operations.size() - 1;
  });
}

std::uint32_t NodeWriter::site_number() {
  if (this_thread.call == nullptr) return 0;
  const Site site{*this_thread.call, this_thread.in_rule};
  const auto matches = [&](std::uint32_t i) { return program_.sites[i].is(site); };
  return sites_.find_or_add(mix_hash(reinterpret_cast<std::uintptr_t>(site.op), site.where.line), matches,
                            [&] {
                              program_.sites.push_back(site);
                              return program_.sites.size() - 1;
                            });
}

}  // namespace tape::detail

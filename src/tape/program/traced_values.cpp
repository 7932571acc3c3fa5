#include "tape/program/traced_values.h"

#include <string_view>

namespace tape::detail {
namespace {

// Past this, constants are computed on every run, as they are in eager code.
constexpr std::int64_t most_folded_bytes = 16 << 20;
constexpr std::int64_t most_compared_bytes = 512;

constinit thread_local TracedValues* innermost_values = nullptr;

// All that tells a small constant from others of its spec, or nothing if it is not small.
std::string_view comparable_elements(const TensorImpl& x) {
  const bool uniform = std::ranges::all_of(x.strides, [](std::int64_t stride) { return stride == 0; });
  const std::int64_t bytes = uniform ? size_of(x.dtype) : x.bytes();
  if (x.device != Device::cpu() || x.size == 0 || !(uniform || x.dense) || bytes > most_compared_bytes)
    return {};
  return {x.as<const char>(), static_cast<std::size_t>(bytes)};
}

}  // namespace

struct TracedValues::PlaceholderStorage : Storage, Pooled {
  std::uint64_t trace;
  NodeId node;
};

TracedValues::TracedValues(Program& program)
    : program_(program), outer_(std::exchange(innermost_values, this)), first_identity_(highest_identity()) {}

TracedValues::~TracedValues() { innermost_values = outer_; }

Tensor TracedValues::placeholder(NodeId id) {
  if (id >= dropped_.size()) dropped_.resize(2 * std::size_t{id} + 64);
  auto* impl = new TensorImpl(program_.spec(id));
  Tensor tensor = Access::adopt(impl);
  auto* storage = new PlaceholderStorage;
  storage->trace = first_identity_;
  storage->node = id;
  storage->writable = false;
  storage->destroy = [](Storage* base) noexcept {
    const std::unique_ptr<PlaceholderStorage> self(static_cast<PlaceholderStorage*>(base));
    if (innermost_values != nullptr && innermost_values->first_identity_ == self->trace)
      innermost_values->dropped_[self->node] = true;
  };
  impl->traced = true;
  impl->dense = false;
  impl->data = reinterpret_cast<std::byte*>(storage);
  impl->storage = storage;
  return tensor;
}

NodeId TracedValues::node_of_placeholder(const TensorImpl& x) const {
  if (x.mapped) fail_traced(x);
  const auto& storage = static_cast<const PlaceholderStorage&>(*x.storage);
  if (storage.trace != first_identity_) fail_traced(x);
  return storage.node;
}

NodeId TracedValues::named_node(const TensorImpl& x) const {
  const std::uint32_t found = by_identity_.find(
      mix_hash(0, x.identity), [&](std::uint32_t i) { return named_[i].identity == x.identity; });
  return found != IdTable::absent ? named_[found].node : no_node;
}

void TracedValues::name_real(const Tensor& x, NodeId id) {
  named_.push_back({impl_of(x).identity, id});
  by_identity_.add(mix_hash(0, impl_of(x).identity), static_cast<std::uint32_t>(named_.size() - 1));
}

Tensor TracedValues::hide(const Tensor& x) {
  Tensor hidden = detached(x);
  if (!impl_of(x).traced && !is_plain(impl_of(x))) name_real(hidden, node_of(impl_of(x)));
  return hidden;
}

bool TracedValues::is_plain(const TensorImpl& x) const {
  return !x.traced && x.identity > first_identity_ && named_node(x) == no_node;
}

NodeId TracedValues::add_constant(const TensorImpl& x) {
  program_.constants.push_back(share(const_cast<TensorImpl&>(x)));
  const auto index = static_cast<std::uint32_t>(program_.constants.size() - 1);
  return program_.add({.role = Role::constant,
                       .live = x.identity < first_identity_,
                       .index = index,
                       .spec = program_.specs.number_of(x)});
}

NodeId TracedValues::node_of(const TensorImpl& x) {
  if (x.traced) return node_of_placeholder(x);
  if (const NodeId known = named_node(x); known != no_node) return known;
  // A captured tensor stays itself, because a tape outside may watch it.
  const std::string_view elements =
      x.identity > first_identity_ ? comparable_elements(x) : std::string_view();
  if (elements.empty()) {
    const NodeId id = add_constant(x);
    name_real(program_.constants.back(), id);
    return id;
  }
  const auto equals_x = [&](NodeId id) {
    const TensorImpl& known = impl_of(program_.constants[program_.nodes[id].index]);
    return static_cast<const TensorSpec&>(known) == x && comparable_elements(known) == elements;
  };
  return by_elements_.find_or_add(mix_hash(std::hash<std::string_view>()(elements), x.size), equals_x,
                                  [&] { return add_constant(x); });
}

NodeId TracedValues::folded_node_of_real(const TensorImpl& x) {
  const NodeId id = node_of(x);
  if (program_.nodes[id].role == Role::constant || program_.folded.contains(id)) return id;
  if (x.storage->bytes <= most_folded_bytes - folded_bytes_) {
    folded_bytes_ += x.storage->bytes;
    program_.folded[id] = alias(x, x);
  }
  return id;
}

}  // namespace tape::detail

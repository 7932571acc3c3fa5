#include "tape/dispatch/attributes.h"

#include <bit>

#include "tape/core/fail.h"
#include "tape/dispatch/op.h"

namespace tape::detail {

AttributeList& AttributeList::operator()(const char* name, std::int64_t value) {
  return add(name, value, [&] { return fmt::to_string(value); });
}

AttributeList& AttributeList::operator()(const char* name, bool value) {
  return add(name, value ? 1 : 0, [&] { return value ? "true" : "false"; });
}

AttributeList& AttributeList::operator()(const char* name, double value) {
  return add(name, std::bit_cast<std::uint64_t>(value), [&] { return fmt::to_string(value); });
}

AttributeList& AttributeList::operator()(const char* name, const Number& value) {
  words_.push_back(value.is_integer ? 1 : 0);
  return value.is_integer ? (*this)(name, value.integer) : (*this)(name, value.real);
}

AttributeList& AttributeList::operator()(const char* name, DType value) {
  return add(name, static_cast<std::uint64_t>(value), [&] { return printable(value); });
}

AttributeList& AttributeList::operator()(const char* name, Device value) {
  return add(name, Access::cuda_index(value), [&] { return printable(value); });
}

AttributeList& AttributeList::operator()(const char* name, const Dims& value) {
  add(name, value.size(), [&] { return printable(value); });
  for (const std::int64_t item : value) words_.push_back(item);
  return *this;
}

AttributeList& AttributeList::operator()(const char* name, AxisSet value) {
  Dims axes;
  for (int axis = 0; axis < int{max_rank}; ++axis) {
    if (value.contains(axis)) axes.push_back(axis);
  }
  return (*this)(name, axes);
}

AttributeList& AttributeList::operator()(const TensorSpec& spec) {
  return (*this)("shape", spec.shape)("dtype", spec.dtype)("device", spec.device);
}

AttributeList& AttributeList::operator()(Indexing indexing) {
  return choice("by", indexing.kind, {"slices", "coordinates", "elements"})("axis", indexing.axis);
}

AttributeList& AttributeList::operator()(const Window& window) {
  const auto& [down, across] = window;
  (*this)("taps", Dims{down.taps, across.taps})("strides", Dims{down.stride, across.stride});
  (*this)("dilations", Dims{down.dilation, across.dilation});
  return (*this)("pads", Dims{down.before, down.after, across.before, across.after});
}

AttributeList& AttributeList::identity(const void* address) {
  words_.push_back(reinterpret_cast<std::uintptr_t>(address));
  return *this;
}

void AttributeList::add_text(const char* name, std::string_view value) {
  text_.append(text_.empty() ? "" : ", ").append(name).append("=").append(value);
  positions_.emplace_back(name, words_.size() - 1);
}

std::size_t AttributeList::position_of(std::string_view name) const {
  for (const auto& [known, position] : positions_) {
    if (known == name) return position;
  }
  fail("the op has no attribute '{}'", name);
}

std::int64_t AttributeList::integer(std::string_view name) const {
  return static_cast<std::int64_t>(words_[position_of(name)]);
}

double AttributeList::real(std::string_view name) const {
  return std::bit_cast<double>(words_[position_of(name)]);
}

Dims AttributeList::dims(std::string_view name) const {
  const std::uint64_t* const count = &words_[position_of(name)];
  Dims items;
  for (std::uint64_t i = 1; i <= *count; ++i) items.push_back(static_cast<std::int64_t>(count[i]));
  return items;
}

std::uint64_t AttributeList::hash() const {
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(words_.data()), words_.size() * sizeof(std::uint64_t)});
}

AttributeList OpRef::listed_attributes(bool with_text) const {
  AttributeList list(with_text);
  if (type->list_attributes != nullptr) type->list_attributes(attributes, list);
  return list;
}

bool OpRef::operator==(const OpRef& other) const {
  return type == other.type && listed_attributes(false) == other.listed_attributes(false);
}

std::uint64_t OpRef::hash() const { return listed_attributes(false).identity(type).hash(); }

std::string OpRef::text() const {
  const AttributeList list = listed_attributes(true);
  return list.text().empty() ? type->name : fmt::format("{}({})", type->name, list.text());
}

}  // namespace tape::detail

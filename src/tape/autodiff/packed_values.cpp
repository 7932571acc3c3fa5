#include "tape/autodiff/packed_values.h"

#include <bit>
#include <cstring>

#include "tape/core/thresholds.h"

namespace tape::detail {
namespace {

// Its elements follow it in memory. An entry's first is its output, and the rest are its inputs in order.
struct PackedValue {
  static constexpr std::size_t most_axes = 5;
  static_assert(usual_thresholds.most_packed_bytes <= UINT8_MAX);

  // The room that a value takes, or 0 if it is empty or too large.
  static std::size_t room_for(const TensorSpec& spec) {
    if (spec.device != Device::cpu() || spec.shape.size() > most_axes) return 0;
    std::int64_t bytes = size_of(spec.dtype);
    for (const std::int64_t extent : spec.shape) bytes *= std::min<std::int64_t>(extent, UINT8_MAX);
    return bytes > 0 && bytes <= thresholds.most_packed_bytes ? sizeof(PackedValue) + Entry::padded(bytes)
                                                              : 0;
  }

  explicit PackedValue(const TensorSpec& spec) : dtype(spec.dtype), bytes(size_of(spec.dtype)) {
    for (const std::int64_t extent : spec.shape) {
      extents[rank++] = extent;
      bytes *= extent;
    }
  }

  bool is_filled() const { return identity != 0; }
  std::byte* elements() { return reinterpret_cast<std::byte*>(this + 1); }
  std::byte* end() { return elements() + Entry::padded(bytes); }
  void fill(const TensorImpl& tensor) {
    identity = tensor.identity;
    std::memcpy(elements(), tensor.data, bytes);
  }
  Tensor unpacked() {
    Dims shape;
    for (std::size_t axis = 0; axis < rank; ++axis) shape.push_back(extents[axis]);
    Tensor tensor = allocate({std::move(shape), dtype, Device::cpu()});
    TensorImpl& impl = impl_of(tensor);
    impl.identity = identity;
    std::memcpy(impl.data, elements(), bytes);
    return tensor;
  }

  std::uint64_t identity = 0;
  DType dtype;
  std::uint8_t bytes;
  std::uint8_t rank = 0;
  std::array<std::uint8_t, most_axes> extents{};
};

PackedValue& packed_at(std::byte* place) { return *reinterpret_cast<PackedValue*>(place); }

// Borrowed memory is not writable, and a tensor that is traced or mapped is not dense.
bool copy_can_stand_for(const TensorImpl& tensor, std::uint64_t serial) {
  return tensor.dense && tensor.storage->writable &&
         (tensor.tags.empty() || (tensor.tags.size() == 1 && tensor.tags[0].serial == serial));
}

}  // namespace

Packing plan_packing(const OpCall& call, Saves saves, std::uint64_t serial) {
  Packing packing;
  // A user's rule may keep its values for later ops, and a trace holds on to the tensors that it captures.
  if ((saves.inputs == 0 && !saves.output) || call.outputs.size() > 1 || call.op.type->batch == nullptr ||
      this_thread.runner != nullptr)
    return packing;
  const auto add = [&](std::uint8_t bit, const TensorSpec& spec) {
    const std::size_t room = PackedValue::room_for(spec);
    if (room > 0) packing.mask |= bit;
    packing.bytes += room;
  };
  if (saves.output) add(Packing::output_bit, call.outputs[0]);
  for (std::size_t i = 0; i < std::min(call.inputs.size(), Packing::most_inputs); ++i) {
    const TensorImpl& input = call.inputs[i];
    // Such as a loop's coefficient, for which one more handle costs nothing.
    const bool shared_constant = input.tags.empty() && !input.references.unique();
    if (has_input(saves.inputs, i) && !shared_constant && copy_can_stand_for(input, serial))
      add(input_bit(i), input);
  }
  return packing;
}

void pack_inputs(Entry& entry, Packing packing, const Inputs& in) noexcept {
  entry.packed = packing.mask;
  std::byte* place = entry.packed_values();
  if ((packing.mask & Packing::output_bit) != 0)
    place = (new (place) PackedValue(entry.outputs()[0].spec))->end();
  for (InputMask left = packing.inputs(); left != 0; left &= left - 1) {
    const TensorImpl& input = in[std::countr_zero(left)];
    auto* value = new (place) PackedValue(input);
    value->fill(input);
    place = value->end();
  }
}

bool pack_output(Entry& entry, const TensorImpl& output, std::uint64_t serial) noexcept {
  if ((entry.packed & Packing::output_bit) == 0 || !copy_can_stand_for(output, serial)) return false;
  packed_at(entry.packed_values()).fill(output);
  return true;
}

void unpack_values(Entry& entry) {
  std::byte* place = entry.packed_values();
  if ((entry.packed & Packing::output_bit) != 0) {
    PackedValue& value = packed_at(place);
    if (value.is_filled()) entry.outputs()[0].value = value.unpacked();
    place = value.end();
  }
  for (InputMask left = Packing{entry.packed}.inputs(); left != 0; left &= left - 1) {
    PackedValue& value = packed_at(place);
    entry.inputs()[std::countr_zero(left)].saved = value.unpacked();
    place = value.end();
  }
}

void drop_unpacked_values(Entry& entry) noexcept {
  if ((entry.packed & Packing::output_bit) != 0 && packed_at(entry.packed_values()).is_filled())
    entry.outputs()[0].value = Tensor();
  for (InputMask left = Packing{entry.packed}.inputs(); left != 0; left &= left - 1)
    entry.inputs()[std::countr_zero(left)].saved = Tensor();
}

}  // namespace tape::detail

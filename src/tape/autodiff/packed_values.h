// A tensor's headers are many times the size of a few elements. So a long tape copies a tiny value into the
// entry that needs it, lets the tensor go, and makes it anew for the length of the rule.
//
// The new tensor has the old one's identity, so a tape that watches it still knows it. It has no tags. The
// tape's own is not missed, since the tape is paused, and a tensor with any other is never packed.
#pragma once

#include "tape/autodiff/op_tape.h"

namespace tape::detail {

// Which of an op's saved values go into its entry.
struct Packing {
  static constexpr std::size_t most_inputs = 7;
  static constexpr std::uint8_t output_bit = 1 << most_inputs;

  InputMask inputs() const { return mask & (output_bit - 1); }

  std::uint8_t mask = 0;  // an InputMask, and the output's bit
  std::size_t bytes = 0;
};

// `serial` is the tape's.
Packing plan_packing(const OpCall& call, Saves saves, std::uint64_t serial);
// Also leaves room for the output, which does not exist yet.
void pack_inputs(Entry& entry, Packing packing, const Inputs& in) noexcept;
// False if the slot must hold the tensor itself.
bool pack_output(Entry& entry, const TensorImpl& output, std::uint64_t serial) noexcept;

// Puts tensors where the rule looks for them.
void unpack_values(Entry& entry);
void drop_unpacked_values(Entry& entry) noexcept;

}  // namespace tape::detail

// The TensorTape: which slot of the OpTape, if any, stands for a tensor.
#pragma once

#include "tape/api/gradient_tape.h"
#include "tape/autodiff/op_tape.h"
#include "tape/dispatch/state.h"

namespace tape::detail {

// The result of a recorded op carries its slot in a tag. Watched leaves are older than the tape and may be
// shared between threads, so they cannot be tagged: they are kept here by identity, which holds no buffer.
class TensorTape : Pinned {
 public:
  TensorTape(const Observer& owner, OpTape& ops) : owner_(owner), ops_(ops) {}

  Slot* find(const TensorImpl& tensor) const {
    for (const Tag& tag : tensor.tags) {
      if (tag.serial == owner_.serial()) return &static_cast<Entry*>(tag.record)->outputs()[tag.output];
    }
    return find_leaf(tensor.identity);
  }
  Slot* find(const VariableCell& cell) const { return find_leaf(cell.identity); }
  Slot* find(const Source& source) const;
  // Makes the source a leaf, unless it has a slot already.
  Slot& watch(const Source& source);
  void clear() noexcept {
    leaves_.clear();
    leaf_count_ = 0;
  }

 private:
  struct Leaf {
    std::uint64_t identity = 0;
    Slot* slot = nullptr;
  };

  // Open addressing, in a table whose size is a power of two and which is at most half full.
  std::size_t position_of(std::uint64_t identity) const {
    const std::size_t mask = leaves_.size() - 1;
    std::size_t position = ((identity * 0x9E3779B97F4A7C15) >> 32) & mask;
    while (leaves_[position].slot != nullptr && leaves_[position].identity != identity)
      position = (position + 1) & mask;
    return position;
  }
  Slot* find_leaf(std::uint64_t identity) const {
    return leaves_.empty() ? nullptr : leaves_[position_of(identity)].slot;
  }

  const Observer& owner_;
  OpTape& ops_;
  SmallVector<Leaf, 8> leaves_;
  std::size_t leaf_count_ = 0;
};

const TensorSpec& spec_of(const Source& source);
// "variable 'w' (float32 [2, 3])", for errors.
std::string describe(const Source& source);
// Throws unless the source has a derivative to take.
void require_watchable(const Source& source);
// Throws unless a seed or tangent has the source's shape, dtype and device.
void require_derivative_of(const Source& source, const Tensor& derivative, const char* role);

}  // namespace tape::detail

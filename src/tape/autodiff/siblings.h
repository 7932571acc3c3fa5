// A slot holds an output only while a later op consumes it, but the rule of an op with several outputs may
// read them all. So its entry keeps a twin of each: the same buffer and identity, with no tags to keep any
// entry alive.
#pragma once

#include "tape/autodiff/op_tape.h"

namespace tape::detail {

void keep_twins(Entry& entry, std::span<const Tensor> outputs);

// While it lives, every slot of the entry has its value, known to the same tapes as the outputs that are
// held.
class AllOutputs : Pinned {
 public:
  explicit AllOutputs(Entry& entry);
  ~AllOutputs() {
    for (Slot* slot : filled_) slot->value = Tensor();
  }

 private:
  SmallVector<Slot*, 4> filled_;
};

}  // namespace tape::detail

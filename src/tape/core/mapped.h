// Inside a vmap, a tensor that differs between the examples is *mapped*. It has the shape of one example and
// no elements. Its storage holds all the examples, along axis 0 of another tensor, which an outer vmap may
// map in turn.
#pragma once

#include <atomic>
#include <memory>

#include "tape/core/tensor_impl.h"

namespace tape::detail {

// One call of a vmap, or one chunk of a Jacobian. A rule may enter it again later, and on any thread.
struct MapLevel : Pinned {
  enum class Purpose : std::uint8_t {
    vmap,
    jacobian,
    trial  // a Jacobian's, to find out whether users' rules can be transposed
  };
  MapLevel(Purpose of, std::int64_t examples, Location made_at = {})
      : purpose(of), size(examples), where(made_at) {}

  const Purpose purpose;
  const std::int64_t size;
  const Location where;
  const std::uint64_t identity = new_identity();
  // Of one example's mapped tensors.
  std::atomic<std::int64_t> live_bytes = 0, peak_bytes = 0;
  // In a trial: a rule's results may not follow linearly, by recorded ops, from the mapped values.
  bool has_opaque_rule = false;
};

struct MappedStorage : Storage, Pooled {
  std::shared_ptr<MapLevel> level;
  Tensor examples;  // known to the tapes outside the level, as the mapped tensor is to those inside
};

Tensor mapped_tensor(std::shared_ptr<MapLevel> level, Tensor examples);

inline MappedStorage& mapping_of(const TensorImpl& mapped) {
  return static_cast<MappedStorage&>(*mapped.storage);
}
inline bool is_mapped_by(const MapLevel& level, const TensorImpl& x) {
  return x.mapped && mapping_of(x).level.get() == &level;
}
// x with an axis in front for each level that maps it.
const Tensor& all_examples(const Tensor& x);

}  // namespace tape::detail

#include "tape/core/mapped.h"

namespace tape::detail {

Tensor mapped_tensor(std::shared_ptr<MapLevel> level, Tensor examples) {
  const TensorSpec& all = spec_of(examples);
  auto* impl = new TensorImpl(all.with(dims_from(all.shape, 1)), nullptr);
  Tensor tensor = Access::adopt(impl);
  auto* storage = new MappedStorage;
  storage->writable = false;
  storage->bytes = impl->bytes();
  const std::int64_t live = level->live_bytes += storage->bytes;
  if (live > level->peak_bytes) level->peak_bytes = live;
  storage->level = std::move(level);
  storage->examples = std::move(examples);
  storage->destroy = [](Storage* base) noexcept {
    const std::unique_ptr<MappedStorage> self(static_cast<MappedStorage*>(base));
    self->level->live_bytes -= self->bytes;
  };
  impl->traced = impl->mapped = true;
  impl->dense = false;
  impl->storage = storage;
  return tensor;
}

const Tensor& all_examples(const Tensor& x) {
  const Tensor* whole = &x;
  while (impl_of(*whole).mapped) whole = &mapping_of(impl_of(*whole)).examples;
  return *whole;
}

}  // namespace tape::detail

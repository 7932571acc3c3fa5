#include "tape/core/storage.h"

#include "tape/core/allocator.h"

namespace tape::detail {

// The header and the data are one block.
Storage* allocate_host_storage(std::int64_t bytes) {
  static_assert(sizeof(Storage) <= block_alignment);
  auto* block = static_cast<std::byte*>(allocate_block(block_alignment + static_cast<std::size_t>(bytes)));
  auto* storage = new (block) Storage;
  storage->data = block + block_alignment;
  storage->bytes = bytes;
  storage->destroy = [](Storage* self) noexcept {
    count_live_bytes(-self->bytes);
    free_block(self, block_alignment + static_cast<std::size_t>(self->bytes));
  };
  count_live_bytes(bytes);
  return storage;
}

}  // namespace tape::detail

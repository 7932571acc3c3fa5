// IDX: two zero bytes, a type code, the rank, then big-endian extents and elements.
#include "tape/io.h"
#include "tape/io/compression.h"
#include "tape/io/diagnostics.h"
#include "tape/io/elements.h"

namespace tape {
namespace detail::io {
namespace {

const StoredType* find_idx_type(char code) {
  switch (code) {
    case 0x08: return find_numpy_type("u1");
    case 0x09: return find_numpy_type("i1");
    case 0x0B: return find_numpy_type("i2");
    case 0x0C: return find_numpy_type("i4");
    case 0x0D: return find_numpy_type("f4");
    case 0x0E: return find_numpy_type("f8");
    default: return nullptr;
  }
}

Tensor read_idx(ByteStream& stream) {
  const std::string magic = stream.read_up_to(3);
  const bool has_zeros = magic.size() == 3 && magic[0] == 0 && magic[1] == 0;
  StoredArray array{.type = has_zeros ? find_idx_type(magic[2]) : nullptr, .order = std::endian::big};
  if (array.type == nullptr) refuse_foreign(magic + stream.read_up_to(magic_bytes), "an IDX file");
  for (std::uint64_t rank = stream.read_unsigned(1); rank > 0; --rank)
    array.add_extent(stream.read_unsigned(4, std::endian::big));
  Tensor tensor = read_elements(stream, array);
  stream.expect_end();
  return tensor;
}

}  // namespace
}  // namespace detail::io

Tensor load_idx(const std::filesystem::path& path) {
  using namespace detail::io;
  return about_file("read", path, [&] {
    const InputFile file(path);
    FileRange whole(file);
    return file.start().starts_with("\x1f\x8b") ? read_idx(*inflated(whole, Framing::gzip)) : read_idx(whole);
  });
}

}  // namespace tape

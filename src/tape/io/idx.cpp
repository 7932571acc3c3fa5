// IDX: two zero bytes, a type code, the rank, then big-endian extents and elements.
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>

#include "tape/core/fail.h"
#include "tape/core/tensor_impl.h"
#include "tape/io.h"

namespace tape {
namespace detail {
namespace {

// zlib passes data that is not gzipped through unchanged.
class IdxReader {
 public:
  explicit IdxReader(const std::filesystem::path& path)
      : name_(path.string()), file_(gzopen(name_.c_str(), "rb")) {
    if (file_ == nullptr) refuse(std::generic_category().message(errno));
  }

  // The buffer grows with the data that really comes, whatever the header has promised.
  std::vector<std::uint8_t> read(std::size_t bytes) {
    constexpr std::size_t step = std::size_t{1} << 20;
    std::vector<std::uint8_t> data;
    while (data.size() < bytes) {
      const std::size_t wanted = std::min(step, bytes - data.size());
      data.resize(data.size() + wanted);
      if (read_some(&data[data.size() - wanted], wanted) != wanted) refuse("it is cut short");
    }
    return data;
  }

  // Reading on also makes zlib verify its checksum.
  void expect_end() {
    std::uint8_t extra = 0;
    if (read_some(&extra, 1) != 0) refuse("it is longer than its header says");
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail<FileError>("cannot read '{}' as IDX: {}", name_, cause);
  }

 private:
  struct Close {
    void operator()(gzFile file) const { gzclose(file); }
  };

  std::size_t read_some(std::uint8_t* to, std::size_t bytes) {
    const int count = gzread(file_.get(), to, static_cast<unsigned>(bytes));
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) refuse(std::generic_category().message(errno));
    if (status != Z_OK || count < 0)
      refuse(status == Z_BUF_ERROR ? "it is cut short" : "its compressed data is damaged");
    return static_cast<std::size_t>(count);
  }

  std::string name_;
  std::unique_ptr<gzFile_s, Close> file_;
};

template <class T>
T from_big_endian(const std::uint8_t* bytes) {
  std::array<std::uint8_t, sizeof(T)> ordered{};
  std::copy_n(bytes, sizeof(T), ordered.begin());
  if (std::endian::native == std::endian::little) std::ranges::reverse(ordered);
  return std::bit_cast<T>(ordered);
}

template <class Stored, class Element = Stored>
Tensor read_idx_elements(IdxReader& reader, std::size_t rank) {
  if (rank > max_rank) reader.refuse(fmt::format("its rank of {} is above the limit of {}", rank, max_rank));
  const std::vector<std::uint8_t> header = reader.read(4 * rank);
  Dims extents;
  for (std::size_t axis = 0; axis < rank; ++axis)
    extents.push_back(from_big_endian<std::uint32_t>(&header[4 * axis]));
  std::size_t count = 0;
  try {
    count = element_count(extents);
  } catch (const InvalidArgument&) {
    reader.refuse(fmt::format("the size of its shape {} overflows", printable(extents)));
  }
  const std::vector<std::uint8_t> bytes = reader.read(count * sizeof(Stored));
  reader.expect_end();
  std::vector<Element> elements(count);
  for (std::size_t i = 0; i < count; ++i) elements[i] = +from_big_endian<Stored>(&bytes[i * sizeof(Stored)]);
  return from_span(elements, extents);
}

}  // namespace
}  // namespace detail

Tensor load_idx(const std::filesystem::path& path) try {
  using namespace detail;
  IdxReader reader(path);
  const std::vector<std::uint8_t> magic = reader.read(4);
  switch (magic[0] == 0 && magic[1] == 0 ? magic[2] : 0) {
    case 0x08: return read_idx_elements<std::uint8_t>(reader, magic[3]);
    case 0x09: return read_idx_elements<std::int8_t, std::int32_t>(reader, magic[3]);
    case 0x0B: return read_idx_elements<std::int16_t, std::int32_t>(reader, magic[3]);
    case 0x0C: return read_idx_elements<std::int32_t>(reader, magic[3]);
    case 0x0D: return read_idx_elements<float>(reader, magic[3]);
    case 0x0E: return read_idx_elements<double>(reader, magic[3]);
    default: reader.refuse("it does not start with an IDX type code");
  }
} catch (const std::bad_alloc&) {
  detail::fail<OutOfMemory>("out of memory while reading '{}'", path.string());
}

}  // namespace tape

// As much of the zip format as .npz needs: stored and deflated members, and zip64.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tape/io/input.h"
#include "tape/io/output_file.h"

namespace tape::detail::io {

inline constexpr std::string_view zip_member_magic = "PK\3\4";
inline constexpr std::string_view zip_entry_magic = "PK\1\2";
inline constexpr std::string_view zip_end_magic = "PK\5\6";
inline constexpr std::string_view zip64_end_magic = "PK\6\6";
inline constexpr std::string_view zip64_locator_magic = "PK\6\7";
inline constexpr std::uint64_t zip64_extra_tag = 1;
// In a 32-bit field, this says that the value is in a zip64 field.
inline constexpr std::uint64_t zip64_marker = 0xffffffff;

struct ZipMember {
  std::string name;
  bool deflated = false;
  std::uint32_t crc = 0;
  std::uint64_t bytes = 0;
  std::uint64_t packed_bytes = 0;
  std::uint64_t header_offset = 0;
  std::uint64_t data_offset = 0;
};

// In the order of their data, which is inside the file and never shared between two.
std::vector<ZipMember> list_zip(const InputFile& file);
// The stream checks the size and the CRC at its end.
std::unique_ptr<ByteStream> open_zip_member(const InputFile& file, const ZipMember& member);

// Stores without compression, and with a fixed date so that equal contents give equal files.
class ZipWriter {
 public:
  // Sizes and offsets from `zip64_from` up go into zip64 fields.
  explicit ZipWriter(OutputFile& file, std::uint64_t zip64_from = zip64_marker)
      : file_(file), zip64_from_(zip64_from) {}

  void add(const std::string& name, std::initializer_list<std::string_view> pieces);
  void finish();

 private:
  std::string narrow_field(std::uint64_t value) const;
  std::string zip64_extra(std::initializer_list<std::uint64_t> values) const;

  OutputFile& file_;
  std::uint64_t zip64_from_;
  std::string directory_;
  std::uint64_t count_ = 0;
};

}  // namespace tape::detail::io

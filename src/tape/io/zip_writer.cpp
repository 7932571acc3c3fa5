#include <algorithm>

#include "tape/io/compression.h"
#include "tape/io/diagnostics.h"
#include "tape/io/zip.h"

namespace tape::detail::io {
namespace {

constexpr std::uint64_t zip_short_limit = 0xffff;
constexpr std::uint64_t plain_zip_version = 20;
constexpr std::uint64_t zip64_version = 45;
constexpr std::uint64_t zip_made_on_unix = 3 << 8 | zip64_version;

}  // namespace

std::string ZipWriter::narrow_field(std::uint64_t value) const {
  return little_endian(value < zip64_from_ ? value : zip64_marker, 4);
}

std::string ZipWriter::zip64_extra(std::initializer_list<std::uint64_t> values) const {
  std::string wide;
  for (const std::uint64_t value : values) {
    if (value >= zip64_from_) wide += little_endian(value, 8);
  }
  return wide.empty() ? "" : little_endian(zip64_extra_tag, 2) + little_endian(wide.size(), 2) + wide;
}

void ZipWriter::add(const std::string& name, std::initializer_list<std::string_view> pieces) {
  if (name.size() > zip_short_limit) refuse("its name is above zip's limit of {} bytes", zip_short_limit);
  if (name.find('\0') != std::string::npos) refuse("its name has a NUL character, where NumPy would end it");
  std::uint64_t bytes = 0;
  std::uint32_t crc = 0;
  for (const std::string_view piece : pieces) {
    bytes += piece.size();
    crc = extend_crc(crc, piece);
  }
  const std::uint64_t offset = file_.size();
  const std::string own_extra = zip64_extra({bytes, bytes});
  const std::string entry_extra = zip64_extra({bytes, bytes, offset});

  constexpr std::uint64_t utf8_flag = 1 << 11;
  constexpr std::uint64_t stored_method = 0;
  constexpr std::uint64_t start_of_1980 = 0x21 << 16;
  constexpr std::uint64_t readable_file = std::uint64_t{0100644} << 16;
  const std::string described = little_endian(entry_extra.empty() ? plain_zip_version : zip64_version, 2) +
                                little_endian(utf8_flag, 2) + little_endian(stored_method, 2) +
                                little_endian(start_of_1980, 4) + little_endian(crc, 4) +
                                narrow_field(bytes) + narrow_field(bytes) + little_endian(name.size(), 2);
  file_.write(std::string(zip_member_magic) + described + little_endian(own_extra.size(), 2) + name +
              own_extra);
  for (const std::string_view piece : pieces) file_.write(piece);

  const std::string no_comment_disk_or_text_flag = little_endian(0, 6);
  directory_ += std::string(zip_entry_magic) + little_endian(zip_made_on_unix, 2) + described +
                little_endian(entry_extra.size(), 2) + no_comment_disk_or_text_flag +
                little_endian(readable_file, 4) + narrow_field(offset) + name + entry_extra;
  ++count_;
}

void ZipWriter::finish() {
  const std::uint64_t offset = file_.size();
  const std::uint64_t bytes = directory_.size();
  file_.write(directory_);
  const std::string first_disk = little_endian(0, 4);
  if (count_ >= zip_short_limit || offset >= zip64_from_ || bytes >= zip64_from_) {
    const std::string record = little_endian(zip_made_on_unix, 2) + little_endian(zip64_version, 2) +
                               first_disk + first_disk + little_endian(count_, 8) + little_endian(count_, 8) +
                               little_endian(bytes, 8) + little_endian(offset, 8);
    const std::string one_disk = little_endian(1, 4);
    file_.write(std::string(zip64_end_magic) + little_endian(record.size(), 8) + record);
    file_.write(std::string(zip64_locator_magic) + first_disk + little_endian(offset + bytes, 8) + one_disk);
  }
  const std::string count = little_endian(std::min(count_, zip_short_limit), 2);
  const std::string no_comment = little_endian(0, 2);
  file_.write(std::string(zip_end_magic) + first_disk + count + count + narrow_field(bytes) +
              narrow_field(offset) + no_comment);
}

}  // namespace tape::detail::io

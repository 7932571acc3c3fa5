// An archive is read from its end: a last record leads to the directory, and that to the members.
#include <algorithm>

#include "tape/io/compression.h"
#include "tape/io/diagnostics.h"
#include "tape/io/zip.h"

namespace tape::detail::io {
namespace {

[[noreturn]] void refuse_zip_directory() { refuse("its zip directory is damaged"); }

// Takes little-endian fields off the front of a record.
class ZipFields {
 public:
  explicit ZipFields(std::string_view record) : record_(record.begin(), record.end()) {}

  bool empty() const { return position_ == record_.size(); }
  std::string_view take(std::size_t bytes) {
    if (bytes > record_.size() - position_) refuse_zip_directory();
    position_ += bytes;
    return {record_.data() + position_ - bytes, bytes};
  }
  std::uint64_t number(std::size_t bytes) { return decode_unsigned(take(bytes)); }
  void expect(std::string_view magic) {
    if (take(magic.size()) != magic) refuse_zip_directory();
  }

 private:
  std::vector<char> record_;
  std::size_t position_ = 0;
};

std::string read_zip_bytes(const InputFile& file, std::uint64_t offset, std::uint64_t bytes) {
  return FileRange(file, offset, bytes).read_string(bytes);
}

struct ZipDirectory {
  std::uint64_t count;
  std::uint64_t bytes;
  std::uint64_t offset;
};

constexpr std::size_t zip_end_bytes = 22;

// The last record ends with a comment and its length, so it has to be searched for.
std::uint64_t find_zip_end(const InputFile& file) {
  const std::uint64_t searched = std::min<std::uint64_t>(file.size(), zip_end_bytes + 0xffff);
  const std::string tail = read_zip_bytes(file, file.size() - searched, searched);
  for (std::size_t comment = 0; zip_end_bytes + comment <= tail.size(); ++comment) {
    const auto record = std::string_view(tail).substr(tail.size() - comment - zip_end_bytes, zip_end_bytes);
    if (record.starts_with(zip_end_magic) && decode_unsigned(record.substr(zip_end_bytes - 2)) == comment)
      return file.size() - comment - zip_end_bytes;
  }
  refuse("it is cut short or damaged: it does not end with a zip directory");
}

ZipDirectory find_zip_directory(const InputFile& file) {
  constexpr std::size_t locator_bytes = 20;
  std::uint64_t end = find_zip_end(file);
  ZipFields locator(end >= locator_bytes ? read_zip_bytes(file, end - locator_bytes, locator_bytes) : "");
  const bool is_zip64 = !locator.empty() && locator.take(4) == zip64_locator_magic;
  if (is_zip64) {
    locator.take(4);  // the disk
    end = locator.number(8);
  }
  ZipFields record(read_zip_bytes(file, end, is_zip64 ? 56 : zip_end_bytes));
  record.expect(is_zip64 ? zip64_end_magic : zip_end_magic);
  record.take(is_zip64 ? 28 : 6);  // versions, and what belongs to archives on several disks
  const ZipDirectory directory = {record.number(is_zip64 ? 8 : 2), record.number(is_zip64 ? 8 : 4),
                                  record.number(is_zip64 ? 8 : 4)};
  if (directory.offset > end || directory.bytes != end - directory.offset) refuse_zip_directory();
  return directory;
}

void read_zip64_extra(ZipFields extras, ZipMember& member) {
  const std::initializer_list<std::uint64_t*> fields = {&member.bytes, &member.packed_bytes,
                                                        &member.header_offset};
  if (std::ranges::none_of(fields, [](const std::uint64_t* field) { return *field == zip64_marker; })) return;
  while (extras.number(2) != zip64_extra_tag) extras.take(extras.number(2));
  ZipFields wide(extras.take(extras.number(2)));
  for (std::uint64_t* field : fields) {
    if (*field == zip64_marker) *field = wide.number(8);
  }
}

ZipMember read_zip_entry(FileRange& directory) {
  ZipMember member;
  ZipFields entry(directory.read_up_to(46));
  entry.expect(zip_entry_magic);
  entry.take(4);  // versions
  const bool encrypted = (entry.number(2) & 1) != 0;
  const std::uint64_t method = entry.number(2);
  entry.take(4);  // the date
  member.crc = static_cast<std::uint32_t>(entry.number(4));
  member.packed_bytes = entry.number(4);
  member.bytes = entry.number(4);
  const std::uint64_t name_bytes = entry.number(2);
  const std::uint64_t extra_bytes = entry.number(2);
  const std::uint64_t comment_bytes = entry.number(2);
  entry.take(8);  // the disk and attributes
  member.header_offset = entry.number(4);

  ZipFields rest(directory.read_up_to(name_bytes + extra_bytes + comment_bytes));
  member.name = rest.take(name_bytes);
  read_zip64_extra(ZipFields(rest.take(extra_bytes)), member);
  rest.take(comment_bytes);
  member.deflated = method == 8;
  if (encrypted) refuse("its member {} is encrypted", excerpt(member.name));
  if (method != 0 && !member.deflated)
    refuse("its member {} has compression method {}, not stored or deflated", excerpt(member.name), method);
  return member;
}

// Of a member's own header, only the name and the length count: its sizes may be left as zeros.
std::uint64_t find_zip_data(const InputFile& file, const ZipMember& member) {
  constexpr std::size_t fixed_bytes = 30;
  ZipFields header(read_zip_bytes(file, member.header_offset, fixed_bytes + member.name.size()));
  header.expect(zip_member_magic);
  header.take(22);
  const std::uint64_t name_bytes = header.number(2);
  const std::uint64_t extra_bytes = header.number(2);
  if (name_bytes != member.name.size() || header.take(name_bytes) != member.name) refuse_zip_directory();
  return member.header_offset + fixed_bytes + name_bytes + extra_bytes;
}

class ZipMemberStream final : public ByteStream {
 public:
  ZipMemberStream(const FileRange& packed, const ZipMember& member)
      : contents_(member.deflated ? inflated(packed, Framing::raw_deflate)
                                  : std::make_unique<FileRange>(packed)),
        left_(member.bytes),
        expected_crc_(member.crc) {}

  std::size_t read_some(void* to, std::size_t bytes) override {
    const std::size_t count = contents_->read_some(to, bytes);
    const bool ended = count < bytes;
    if (ended ? count != left_ : count > left_) refuse("its size is not the one in the zip directory");
    left_ -= count;
    crc_ = extend_crc(crc_, {static_cast<const char*>(to), count});
    if (ended && crc_ != expected_crc_) refuse("it is damaged: its CRC does not match");
    return count;
  }

  void require(std::uint64_t bytes) override {
    require_bytes(bytes, left_);
    contents_->require(bytes);
  }

 private:
  std::unique_ptr<ByteStream> contents_;
  std::uint64_t left_;
  std::uint32_t expected_crc_;
  std::uint32_t crc_ = 0;
};

}  // namespace

std::vector<ZipMember> list_zip(const InputFile& file) {
  const ZipDirectory directory = find_zip_directory(file);
  check_tensor_count(directory.count);
  FileRange entries(file, directory.offset, directory.bytes);
  std::vector<ZipMember> members;
  while (members.size() < directory.count) members.push_back(read_zip_entry(entries));
  if (entries.left() != 0) refuse_zip_directory();

  // Members that share their data would let a small file unpack without bound.
  std::ranges::sort(members, {}, &ZipMember::header_offset);
  std::uint64_t used = 0;
  for (ZipMember& member : members) {
    if (member.header_offset < used) refuse("its member {} overlaps another", excerpt(member.name));
    member.data_offset = find_zip_data(file, member);
    if (member.data_offset > directory.offset || member.packed_bytes > directory.offset - member.data_offset)
      refuse("its member {} overlaps the zip directory", excerpt(member.name));
    used = member.data_offset + member.packed_bytes;
  }
  return members;
}

std::unique_ptr<ByteStream> open_zip_member(const InputFile& file, const ZipMember& member) {
  return std::make_unique<ZipMemberStream>(FileRange(file, member.data_offset, member.packed_bytes), member);
}

}  // namespace tape::detail::io

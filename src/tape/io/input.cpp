#include "tape/io/input.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "tape/io/diagnostics.h"

namespace tape::detail::io {

std::filesystem::path path_within_folder(const std::string& name) {
  if (name.find('\0') != std::string::npos) refuse("its location has a NUL character");
  std::filesystem::path path = std::filesystem::path(name).lexically_normal();
  if (path.empty() || path.has_root_path() || *path.begin() == "..")
    refuse("it is outside the model's folder");
  return path;
}

void refuse_cut_short() { refuse("it is cut short"); }

void require_bytes(std::uint64_t needed, std::uint64_t left) {
  if (needed > left) refuse("it is cut short: {} bytes are needed where {} are left", needed, left);
}

std::uint64_t decode_unsigned(std::string_view bytes, std::endian order) {
  std::uint64_t value = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i)
    value =
        value << 8 | static_cast<unsigned char>(bytes[order == std::endian::big ? i : bytes.size() - 1 - i]);
  return value;
}

// O_NONBLOCK, because opening a pipe would wait for a writer.
InputFile::InputFile(const std::filesystem::path& path)
    : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)) {
  struct stat status{};
  if (!descriptor_.is_open() || ::fstat(descriptor_.number(), &status) != 0) refuse_with_errno();
  if (S_ISDIR(status.st_mode)) refuse("it is a directory");
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  size_ = static_cast<std::uint64_t>(status.st_size);
}

void InputFile::read_at(std::uint64_t offset, void* to, std::size_t bytes) const {
  constexpr std::size_t longest_read = std::size_t{1} << 30;
  for (std::size_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_.number(), static_cast<char*>(to) + done,
                                  std::min(bytes - done, longest_read), static_cast<off_t>(offset + done));
    if (count == 0) refuse_cut_short();
    if (count < 0 && errno != EINTR) refuse_with_errno();
    if (count > 0) done += static_cast<std::size_t>(count);
  }
}

std::string InputFile::start() const { return FileRange(*this).read_up_to(magic_bytes); }

void ByteStream::read(void* to, std::size_t bytes) {
  if (read_some(to, bytes) != bytes) refuse_cut_short();
}

std::string ByteStream::read_string(std::uint64_t bytes) {
  require(bytes);
  std::string text(bytes, '\0');
  read(text.data(), text.size());
  return text;
}

std::string ByteStream::read_up_to(std::size_t bytes) {
  std::string text(bytes, '\0');
  text.resize(read_some(text.data(), bytes));
  return text;
}

std::uint64_t ByteStream::read_unsigned(std::size_t bytes, std::endian order) {
  return decode_unsigned(read_string(bytes), order);
}

void ByteStream::expect_end() {
  if (!read_up_to(1).empty()) refuse("it is longer than its header says");
}

FileRange::FileRange(const InputFile& file, std::uint64_t offset, std::uint64_t bytes)
    : file_(file), offset_(offset), left_(bytes) {
  require_bytes(offset, file.size());
  require_bytes(bytes, file.size() - offset);
}

std::size_t FileRange::read_some(void* to, std::size_t bytes) {
  bytes = std::min<std::uint64_t>(bytes, left_);
  file_.read_at(offset_, to, bytes);
  offset_ += bytes;
  left_ -= bytes;
  return bytes;
}

void FileRange::require(std::uint64_t bytes) { require_bytes(bytes, left_); }

}  // namespace tape::detail::io

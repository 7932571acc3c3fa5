#include "files.h"

#include <fmt/format.h>
#include <tape/tape.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "pattern.h"

namespace gpt2 {
namespace {

[[noreturn]] void fail_to_write(const std::filesystem::path& path, int error) {
  throw tape::FileError(fmt::format("cannot write '{}': {}", path.string(), std::strerror(error)));
}

std::string with_lf_line_ends(std::string_view text) {
  std::string clean;
  clean.reserve(text.size());
  char previous = 0;
  for (const char byte : text) {
    if (byte != '\n' || previous != '\r') clean += byte == '\r' ? '\n' : byte;
    previous = byte;
  }
  return clean;
}

}  // namespace

void refuse_file(const std::filesystem::path& path, std::string_view cause) {
  throw tape::FileError(fmt::format("cannot use '{}': {}", path.string(), cause));
}

std::string read_bytes(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error))
    refuse_file(path, error ? error.message() : "it is not a regular file");
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), std::ssize(bytes))) refuse_file(path, std::strerror(errno));
  return bytes;
}

std::string read_text(const std::filesystem::path& path) {
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  std::string text = with_lf_line_ends(read_bytes(path));
  if (text.starts_with(byte_order_mark)) text.erase(0, byte_order_mark.size());
  // NUL is valid UTF-8, but no text has it, and UTF-16 is full of it.
  const std::size_t bad = std::min(find_invalid_utf8(text), text.find('\0'));
  if (bad != std::string::npos) {
    refuse_file(path, fmt::format("it is not UTF-8 text: line {} has the byte 0x{:02X}; save it as UTF-8",
                                  1 + std::count(text.data(), text.data() + bad, '\n'),
                                  static_cast<unsigned char>(text[bad])));
  }
  return text;
}

void write_bytes(const std::filesystem::path& path, std::string_view bytes) {
  const std::filesystem::path partial = path.string() + ".part";
  std::ofstream file(partial, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) {
    const int error = errno;
    std::filesystem::remove(partial);
    fail_to_write(path, error);
  }
  std::filesystem::rename(partial, path);
}

void check_writable(const std::filesystem::path& path) {
  if (access((path.parent_path() / ".").c_str(), W_OK) != 0) fail_to_write(path, errno);
  if (std::filesystem::is_directory(path)) fail_to_write(path, EISDIR);
  if (access(path.c_str(), W_OK) != 0 && errno != ENOENT) fail_to_write(path, errno);
}

}  // namespace gpt2

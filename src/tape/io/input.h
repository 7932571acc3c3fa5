// Reading bytes without trusting any size that a file claims.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "tape/io/descriptor.h"

namespace tape::detail::io {

// Enough of a file's start to tell its format.
inline constexpr std::size_t magic_bytes = 32;

class InputFile {
 public:
  // Only a regular file: a pipe or a device has no size to check claims against, and may never end.
  explicit InputFile(const std::filesystem::path& path);

  std::uint64_t size() const { return size_; }
  void read_at(std::uint64_t offset, void* to, std::size_t bytes) const;
  // The first magic_bytes, or all there is.
  std::string start() const;

 private:
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

class ByteStream {
 public:
  virtual ~ByteStream() = default;

  // Fewer than `bytes` only at the end.
  virtual std::size_t read_some(void* to, std::size_t bytes) = 0;
  // Throws unless that many bytes are really left. Call it before allocating for them.
  virtual void require(std::uint64_t bytes) = 0;

  void read(void* to, std::size_t bytes);
  std::string read_string(std::uint64_t bytes);
  std::string read_up_to(std::size_t bytes);
  std::uint64_t read_unsigned(std::size_t bytes, std::endian order = std::endian::little);
  // Reaching the end also verifies a checksum, where the stream has one.
  void expect_end();
};

class FileRange final : public ByteStream {
 public:
  explicit FileRange(const InputFile& file) : FileRange(file, 0, file.size()) {}
  FileRange(const InputFile& file, std::uint64_t offset, std::uint64_t bytes);

  std::size_t read_some(void* to, std::size_t bytes) override;
  void require(std::uint64_t bytes) override;
  std::uint64_t left() const { return left_; }

 private:
  const InputFile& file_;
  std::uint64_t offset_;
  std::uint64_t left_;
};

// A path that one file gives for another, in its plain form. It must stay within the folder that it starts
// from.
std::filesystem::path path_within_folder(const std::string& name);

[[noreturn]] void refuse_cut_short();
// Throws unless `needed` is at most `left`.
void require_bytes(std::uint64_t needed, std::uint64_t left);

std::uint64_t decode_unsigned(std::string_view bytes, std::endian order = std::endian::little);

}  // namespace tape::detail::io

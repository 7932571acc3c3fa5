#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "tape/io/descriptor.h"

namespace tape::detail::io {

// A draft beside its destination, which it replaces in one step at commit(), or never.
class OutputFile {
 public:
  // A draft with no name leaves nothing behind even when the process is killed, but not every system has
  // them.
  enum class Draft : std::uint8_t { unnamed_if_possible, named };

  explicit OutputFile(const std::filesystem::path& path, Draft draft = Draft::unnamed_if_possible);
  ~OutputFile();

  void write(std::string_view bytes);
  std::uint64_t size() const { return size_; }
  void commit();

 private:
  template <class Create>
  void name_draft(Create create);

  std::filesystem::path destination_;
  std::filesystem::path folder_;
  std::filesystem::path draft_;  // empty while there is nothing to remove
  Descriptor descriptor_;
  std::uint64_t size_ = 0;
};

// The low `bytes` of `value`.
std::string little_endian(std::uint64_t value, std::size_t bytes);

}  // namespace tape::detail::io

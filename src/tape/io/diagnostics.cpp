#include "tape/io/diagnostics.h"

#include <array>
#include <bit>
#include <cerrno>
#include <system_error>

namespace tape::detail::io {
namespace {

// The bytes of the first character, or 0 if it is not well-formed UTF-8.
std::size_t utf8_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(first));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  std::uint32_t code = first & (0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr std::array<std::uint32_t, 5> least = {0, 0, 0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

}  // namespace

void refuse_with_errno() { refuse("{}", std::generic_category().message(errno)); }

std::string excerpt(std::string_view text) {
  constexpr std::size_t longest = 200;
  std::string shown;
  while (!text.empty() && shown.size() < longest) {
    const std::size_t length = utf8_length(text);
    const auto first = static_cast<unsigned char>(text.front());
    if (length == 0 || first < ' ' || first == 0x7f) {
      shown += fmt::format("\\x{:02x}", first);
      text.remove_prefix(1);
    } else {
      shown += text.substr(0, length);
      text.remove_prefix(length);
    }
  }
  return fmt::format("'{}{}'", shown, text.empty() ? "" : "...");
}

void check_tensor_count(std::uint64_t count) {
  if (count > max_tensors) refuse("it has more than the limit of {} entries", max_tensors);
}

void check_utf8_name(std::string_view name) {
  for (std::string_view rest = name; !rest.empty();) {
    const std::size_t length = utf8_length(rest);
    if (length == 0) refuse("the name {} is not UTF-8", excerpt(name));
    rest.remove_prefix(length);
  }
}

void refuse_foreign(std::string_view start, std::string_view wanted) {
  struct Kind {
    std::string_view magic;
    const char* description;
  };
  static constexpr std::array<Kind, 13> kinds = {{
      // PyTorch's own zip writer, and the number that opens its older format.
      {std::string_view("PK\3\4\0\0\10\10", 8), pytorch_file},
      {"\x80\2\x8a\x0a\x6c\xfc\x9c\x46", pytorch_file},
      {"\x93NUMPY", "a .npy file, which load_npy() reads"},
      {"PK\3\4", "a zip archive; load() reads .npz"},
      {"\x1f\x8b", "a gzip archive; unpack it first"},
      {"\x89HDF", "an HDF5 file"},
      {"GGUF", "a GGUF file"},
      {"\x80\2", "a Python pickle"},
      {"\x80\3", "a Python pickle"},
      {"\x80\4", "a Python pickle"},
      {"\x80\5", "a Python pickle"},
      {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull`"},
      {"<", "a web page, as a failed download leaves"},
  }};
  if (start.empty()) refuse("it is empty");
  for (const Kind& kind : kinds) {
    if (start.starts_with(kind.magic)) refuse("it is not {}, but looks like {}", wanted, kind.description);
  }
  refuse("it is not {}: it starts with {}", wanted, excerpt(start.substr(0, 16)));
}

}  // namespace tape::detail::io

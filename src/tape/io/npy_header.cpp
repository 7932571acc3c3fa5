// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
#include <algorithm>
#include <charconv>
#include <set>

#include "tape/io/diagnostics.h"
#include "tape/io/numpy.h"

namespace tape::detail::io {
namespace {

const char* unloadable_numpy_kind(std::string_view name) {
  switch (name.empty() ? '\0' : name.front()) {
    case 'O': return "pickled Python objects";
    case 'S':
    case 'U': return "strings";
    case 'c': return "complex numbers";
    case 'M':
    case 'm': return "dates or durations";
    case 'V': return "raw bytes, as NumPy saves bfloat16";
    default: return "an unknown type";
  }
}

// The grammar has no recursion, so nesting needs no limit.
class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(std::string_view text) : rest_(text) {}

  StoredArray parse() {
    std::set<std::string_view> keys;
    parse_list("{", "}", [&] {
      const std::string_view key = parse_string();
      if (!keys.insert(key).second) refuse("its header has {} twice", excerpt(key));
      expect(":");
      parse_value(key);
    });
    skip_spaces();
    if (!rest_.empty()) refuse_here("its end");
    for (const std::string_view key : {"descr", "fortran_order", "shape"}) {
      if (!keys.contains(key)) refuse("its header lacks '{}'", key);
    }
    return array_;
  }

 private:
  [[noreturn]] void refuse_here(std::string_view expected) const {
    refuse("its header is damaged: expected {} at {}", expected, excerpt(rest_.substr(0, 20)));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool accept(std::string_view token) {
    skip_spaces();
    const bool found = rest_.starts_with(token);
    if (found) rest_.remove_prefix(token.size());
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse_here(excerpt(token));
  }

  template <class ParseItem>
  void parse_list(std::string_view open, std::string_view close, ParseItem parse_item) {
    expect(open);
    while (!accept(close)) {
      parse_item();
      if (!accept(",")) return expect(close);
    }
  }

  std::string_view parse_string() {
    accept("u");  // Python 2
    const bool opened = rest_.starts_with('\'') || rest_.starts_with('"');
    const std::size_t end = opened ? rest_.find(rest_.front(), 1) : std::string_view::npos;
    if (end == std::string_view::npos) refuse_here("a string");
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  void parse_value(std::string_view key) {
    if (key == "descr") {
      parse_type();
    } else if (key == "fortran_order") {
      array_.column_major = accept("True");
      if (!array_.column_major && !accept("False")) refuse_here("True or False");
    } else if (key == "shape") {
      parse_list("(", ")", [&] { parse_extent(); });
    } else {
      refuse("its header has the unknown key {}", excerpt(key));
    }
  }

  void parse_type() {
    if (accept("[")) refuse("it holds structured records, which a tensor cannot");
    const std::string_view described = parse_string();
    const bool has_order = described.find_first_of("<>|=") == 0;
    const std::string_view name = described.substr(has_order ? 1 : 0);
    array_.order = described.starts_with('<')   ? std::endian::little
                   : described.starts_with('>') ? std::endian::big
                                                : std::endian::native;
    array_.type = find_numpy_type(name == "?" ? "b1" : name);
    if (array_.type == nullptr)
      refuse("it holds {} (dtype {}), which a tensor cannot", unloadable_numpy_kind(name),
             excerpt(described));
  }

  void parse_extent() {
    std::uint64_t extent = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
    if (error != std::errc()) refuse_here("an extent from 0 to 2^63");
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // Python 2
    array_.add_extent(extent);
  }

  std::string_view rest_;
  StoredArray array_;
};

}  // namespace

StoredArray parse_npy_header(std::string_view text) { return NpyHeaderParser(text).parse(); }

}  // namespace tape::detail::io

// Regular expressions on UTF-8, by PCRE2.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace gpt2 {

class Pattern {
 public:
  explicit Pattern(std::string_view pattern);

  // A pattern that matches just this text.
  static std::string escape(std::string_view text);

  // Visits the matches from the left, as views of `text`. That must be valid UTF-8, and no match be empty.
  void for_each_match(std::string_view text, const std::function<void(std::string_view)>& visit) const;

 private:
  friend std::size_t find_invalid_utf8(std::string_view text);
  std::shared_ptr<pcre2_real_code_8> code_;
};

// The offset of the first malformed character, or npos.
std::size_t find_invalid_utf8(std::string_view text);

}  // namespace gpt2

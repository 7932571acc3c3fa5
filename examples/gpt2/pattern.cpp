#include "pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cctype>
#include <new>
#include <stdexcept>

namespace gpt2 {
namespace {

[[noreturn]] void fail_in_pcre2(int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  throw std::runtime_error(std::string("PCRE2: ") + message.data());
}

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

auto make_match() {
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  return match;
}

}  // namespace

Pattern::Pattern(std::string_view pattern) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(code_units(pattern), pattern.size(), PCRE2_UTF, &error, &offset, nullptr),
              pcre2_code_free);
  if (!code_) fail_in_pcre2(error);
  // Where this fails, matching is interpreted.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::string Pattern::escape(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

void Pattern::for_each_match(std::string_view text,
                             const std::function<void(std::string_view)>& visit) const {
  const auto match = make_match();
  const PCRE2_SIZE* const ends = pcre2_get_ovector_pointer(match.get());
  for (std::size_t start = 0; start < text.size(); start = ends[1]) {
    // To check the rest of the text at every match would take quadratic time.
    const int result = pcre2_match(code_.get(), code_units(text), text.size(), start, PCRE2_NO_UTF_CHECK,
                                   match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0) fail_in_pcre2(result);
    visit(text.substr(ends[0], ends[1] - ends[0]));
  }
}

std::size_t find_invalid_utf8(std::string_view text) {
  // PCRE2 checks the whole text before it matches anything.
  static const Pattern anything("");
  const auto match = make_match();
  const int result =
      pcre2_match(anything.code_.get(), code_units(text), text.size(), 0, 0, match.get(), nullptr);
  if (result >= 0) return std::string_view::npos;
  if (result > PCRE2_ERROR_UTF8_ERR1 || result < PCRE2_ERROR_UTF8_ERR21) fail_in_pcre2(result);
  return pcre2_get_startchar(match.get());
}

}  // namespace gpt2

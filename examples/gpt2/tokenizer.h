// GPT-2's byte-level byte-pair encoding.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "pattern.h"
#include "vocabulary.h"

namespace gpt2 {

class Tokenizer {
 public:
  explicit Tokenizer(const Vocabulary& vocabulary);

  // `text` is UTF-8.
  Tokens encode(std::string_view text) const;
  // They may be only part of a character. An id that the vocabulary lacks has none.
  std::string_view bytes_of(Token token) const;

 private:
  struct Merge {
    std::size_t rank;
    Token result;
  };

  void encode_words(std::string_view text, Tokens& tokens) const;
  void encode_word(std::string_view word, Tokens& tokens) const;

  std::array<Token, 256> byte_tokens_{};
  std::unordered_map<std::uint64_t, Merge> merges_;
  std::unordered_map<Token, std::string> bytes_;
  std::unordered_map<std::string, Token> added_;
  Pattern word_pattern_;
  std::optional<Pattern> added_pattern_;
};

}  // namespace gpt2

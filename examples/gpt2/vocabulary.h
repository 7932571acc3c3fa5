#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

namespace gpt2 {

using Token = std::int32_t;
using Tokens = std::vector<Token>;

// What a tokenizer's files hold, with every token as its plain bytes.
struct Vocabulary {
  std::unordered_map<std::string, Token> ids;
  std::vector<std::pair<std::string, std::string>> merges;  // the first applies first
  std::unordered_map<std::string, Token> added;             // found whole in a text, like <|endoftext|>
};

// Reads the folder's tokenizer.json, or else its vocab.json and merges.txt. A tokenizer of another kind than
// GPT-2's is refused.
Vocabulary read_vocabulary(const std::filesystem::path& folder);

}  // namespace gpt2

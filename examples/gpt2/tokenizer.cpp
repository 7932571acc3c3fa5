#include "tokenizer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <queue>
#include <stdexcept>
#include <utility>
#include <vector>

#include "character_classes.h"

namespace gpt2 {
namespace {

Pattern make_word_pattern() {
  return Pattern(
      fmt::format("'s|'t|'re|'ve|'m|'ll|'d| ?[{L}]+| ?[{N}]+| ?[^{S}{L}{N}]+|[{S}]+(?![^{S}])|[{S}]+",
                  fmt::arg("L", letters), fmt::arg("N", numbers), fmt::arg("S", spaces)));
}

// Of those that start at one place, the longest wins.
std::optional<Pattern> make_added_pattern(const std::unordered_map<std::string, Token>& added) {
  std::vector<std::string> patterns;
  for (const auto& entry : added) {
    if (!entry.first.empty()) patterns.push_back(Pattern::escape(entry.first));
  }
  if (patterns.empty()) return std::nullopt;
  std::ranges::sort(patterns, std::greater());
  return Pattern(fmt::format("{}", fmt::join(patterns, "|")));
}

std::uint64_t pair_key(Token left, Token right) {
  return (static_cast<std::uint64_t>(left) << 32) | static_cast<std::uint32_t>(right);
}

}  // namespace

Tokenizer::Tokenizer(const Vocabulary& vocabulary)
    : added_(vocabulary.added),
      word_pattern_(make_word_pattern()),
      added_pattern_(make_added_pattern(added_)) {
  const auto& ids = vocabulary.ids;
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte)
    byte_tokens_[byte] = ids.at({static_cast<char>(byte)});
  for (std::size_t rank = 0; rank < vocabulary.merges.size(); ++rank) {
    const auto& [left, right] = vocabulary.merges[rank];
    merges_[pair_key(ids.at(left), ids.at(right))] = {rank, ids.at(left + right)};
  }
  for (const auto& [bytes, token] : ids) bytes_[token] = bytes;
  for (const auto& [bytes, token] : added_) bytes_[token] = bytes;
}

Tokens Tokenizer::encode(std::string_view text) const {
  if (find_invalid_utf8(text) != std::string_view::npos) throw std::invalid_argument("the text is not UTF-8");
  Tokens tokens;
  std::size_t done = 0;
  if (added_pattern_) {
    added_pattern_->for_each_match(text, [&](std::string_view added) {
      const auto start = static_cast<std::size_t>(added.data() - text.data());
      encode_words(text.substr(done, start - done), tokens);
      tokens.push_back(added_.at(std::string(added)));
      done = start + added.size();
    });
  }
  encode_words(text.substr(done), tokens);
  return tokens;
}

std::string_view Tokenizer::bytes_of(Token token) const {
  const auto found = bytes_.find(token);
  return found == bytes_.end() ? std::string_view() : found->second;
}

void Tokenizer::encode_words(std::string_view text, Tokens& tokens) const {
  word_pattern_.for_each_match(text, [&](std::string_view word) { encode_word(word, tokens); });
}

// The pieces are a linked list and their possible merges a heap, so a word of n bytes takes n log n steps.
void Tokenizer::encode_word(std::string_view word, Tokens& tokens) const {
  constexpr Token absorbed = -1;
  struct Piece {
    Token token;
    std::size_t previous, next;  // outside the word at its ends
  };
  std::vector<Piece> pieces(word.size());
  for (std::size_t i = 0; i < word.size(); ++i)
    pieces[i] = {byte_tokens_[static_cast<unsigned char>(word[i])], i - 1, i + 1};

  const auto merge_at = [&](std::size_t left) -> const Merge* {
    if (left >= pieces.size() || pieces[left].next == pieces.size()) return nullptr;
    const auto found = merges_.find(pair_key(pieces[left].token, pieces[pieces[left].next].token));
    return found == merges_.end() ? nullptr : &found->second;
  };
  using RankAndPlace = std::pair<std::size_t, std::size_t>;
  std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> candidates;
  const auto offer = [&](std::size_t left) {
    if (const Merge* merge = merge_at(left)) candidates.emplace(merge->rank, left);
  };

  for (std::size_t left = 0; left < pieces.size(); ++left) offer(left);
  while (!candidates.empty()) {
    const auto [rank, left] = candidates.top();
    candidates.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // an earlier merge took one of the two
    Piece& piece = pieces[left];
    pieces[piece.next].token = absorbed;
    piece.token = merge->result;
    piece.next = pieces[piece.next].next;
    if (piece.next < pieces.size()) pieces[piece.next].previous = left;
    offer(piece.previous);
    offer(left);
  }
  for (std::size_t i = 0; i < pieces.size(); i = pieces[i].next) tokens.push_back(pieces[i].token);
}

}  // namespace gpt2

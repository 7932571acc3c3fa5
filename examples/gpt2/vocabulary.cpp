#include "vocabulary.h"

#include <sstream>

#include "json_file.h"

namespace gpt2 {
namespace {

// The files spell a printable byte as that Latin-1 character, and the others, in order, from U+0100 on.
std::unordered_map<std::string, char> bytes_by_spelling() {
  std::unordered_map<std::string, char> bytes;
  int next_substitute = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int code = printable ? byte : next_substitute++;
    const std::string utf8 = code < 0x80 ? std::string{static_cast<char>(code)}
                                         : std::string{static_cast<char>(0xC0 | (code >> 6)),
                                                       static_cast<char>(0x80 | (code & 0x3F))};
    bytes[utf8] = static_cast<char>(byte);
  }
  return bytes;
}

// An added token may be spelled as it is, with characters that stand for no byte.
std::string plain_bytes(const std::string& spelling) {
  static const auto bytes = bytes_by_spelling();
  std::string plain;
  for (std::size_t i = 0, length = 0; i < spelling.size(); i += length) {
    length = static_cast<unsigned char>(spelling[i]) < 0x80 ? 1 : 2;
    const auto found = bytes.find(spelling.substr(i, length));
    if (found == bytes.end()) return spelling;
    plain += found->second;
  }
  return plain;
}

Token token_id(const JsonFile& file, const Json& id) {
  if (!id.is_number_unsigned() || id > INT32_MAX)
    file.refuse(fmt::format("{:.80} is not a token id", id.dump()));
  return id.get<Token>();
}

void read_ids(const JsonFile& file, const Json& ids, Vocabulary& vocabulary) {
  for (const auto& entry : ids.items())
    vocabulary.ids[plain_bytes(entry.key())] = token_id(file, entry.value());
  for (int byte = 0; byte < 256; ++byte) {
    if (!vocabulary.ids.contains({static_cast<char>(byte)}))
      file.refuse(fmt::format("it has no token for the byte 0x{:02X}", byte));
  }
}

// `pair` is two tokens with a space between them.
void add_merge(const std::filesystem::path& path, const std::string& pair, Vocabulary& vocabulary) {
  const std::size_t space = pair.find(' ');
  std::string left = plain_bytes(pair.substr(0, space));
  std::string right = space == std::string::npos ? "" : plain_bytes(pair.substr(space + 1));
  if (!vocabulary.ids.contains(left) || !vocabulary.ids.contains(right) ||
      !vocabulary.ids.contains(left + right))
    refuse_file(path, fmt::format("the merge '{}' does not join two tokens into a third", pair));
  vocabulary.merges.emplace_back(std::move(left), std::move(right));
}

Vocabulary read_single_file(const std::filesystem::path& path) try {
  const JsonFile file(path);
  file.require("model/type", {"BPE", nullptr});
  file.require("model/dropout", {nullptr, 0});
  file.require("model/ignore_merges", {false, nullptr});
  file.require("model/continuing_subword_prefix", {"", nullptr});
  file.require("model/end_of_word_suffix", {"", nullptr});
  file.require("normalizer", {nullptr});
  file.require("pre_tokenizer/type", {"ByteLevel"});
  file.require("pre_tokenizer/add_prefix_space", {false});
  file.require("pre_tokenizer/use_regex", {true, nullptr});

  Vocabulary vocabulary;
  read_ids(file, file["model/vocab"], vocabulary);
  for (const Json& merge : file["model/merges"]) {
    add_merge(path,
              merge.is_array() ? merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>()
                               : merge.get<std::string>(),
              vocabulary);
  }
  for (std::size_t i = 0; i < file["added_tokens"].size(); ++i) {
    const auto setting = [&](const char* name) { return fmt::format("added_tokens/{}/{}", i, name); };
    for (const char* name : {"lstrip", "rstrip", "single_word"})
      file.require(setting(name), {false, nullptr});
    vocabulary.added[file[setting("content")].get<std::string>()] = token_id(file, file[setting("id")]);
  }
  return vocabulary;
} catch (const Json::exception& error) {
  refuse_file(path, error.what());
}

Vocabulary read_separate_files(const std::filesystem::path& folder) {
  Vocabulary vocabulary;
  const JsonFile ids(folder / "vocab.json");
  read_ids(ids, ids.root(), vocabulary);

  const std::filesystem::path merges = folder / "merges.txt";
  std::istringstream lines(read_text(merges));
  for (std::string line; std::getline(lines, line);) {
    if (!line.empty() && !line.starts_with("#version")) add_merge(merges, line, vocabulary);
  }

  if (const auto end = vocabulary.ids.find("<|endoftext|>"); end != vocabulary.ids.end())
    vocabulary.added.insert(*end);
  if (std::filesystem::exists(folder / "added_tokens.json")) {
    const JsonFile added(folder / "added_tokens.json");
    for (const auto& entry : added.root().items())
      vocabulary.added[entry.key()] = token_id(added, entry.value());
  }
  return vocabulary;
}

}  // namespace

Vocabulary read_vocabulary(const std::filesystem::path& folder) {
  if (std::filesystem::exists(folder / "tokenizer_config.json")) {
    const JsonFile settings(folder / "tokenizer_config.json");
    for (const char* name : {"add_prefix_space", "add_bos_token", "add_eos_token"})
      settings.require(name, {false, nullptr});
  }
  if (std::filesystem::exists(folder / "tokenizer.json")) return read_single_file(folder / "tokenizer.json");
  if (std::filesystem::exists(folder / "vocab.json")) return read_separate_files(folder);
  refuse_file(folder, "it has neither tokenizer.json nor vocab.json");
}

}  // namespace gpt2

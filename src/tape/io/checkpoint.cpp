// Every later release must open what this writes: docs/files.md has the layout. A change that an older reader
// would get wrong needs a new version, and a way to read the old ones.
#include <charconv>
#include <unordered_map>

#include "tape/io.h"
#include "tape/io/compression.h"
#include "tape/io/diagnostics.h"
#include "tape/io/safetensors.h"
#include "tape/nn/layer_core.h"
#include "tape/optim/optimizer_core.h"

namespace tape {
namespace detail::io {
namespace {

constexpr std::uint64_t checkpoint_version = 1;
constexpr const char* checkpoint_version_key = "tape_checkpoint_version";
constexpr const char* checkpoint_crc_key = "tape_checkpoint_crc32";
constexpr std::string_view model_section = "model/";
constexpr std::string_view optimizer_section = "optimizer/";
constexpr std::string_view extras_section = "extras/";

void add_section(NamedTensors& all, std::string_view prefix, const NamedTensors& section) {
  for (const auto& [name, tensor] : section) all[std::string(prefix) + name] = tensor;
}

NamedTensors take_section(NamedTensors& all, std::string_view prefix) {
  NamedTensors section;
  auto entry = all.lower_bound(std::string(prefix));
  for (; entry != all.end() && entry->first.starts_with(prefix); entry = all.erase(entry))
    section[entry->first.substr(prefix.size())] = entry->second;
  return section;
}

NamedTensors training_state(const nn::Layer& model, const optim::Optimizer& optimizer) {
  NamedTensors state;
  add_section(state, model_section, model.state());
  add_section(state, optimizer_section, optimizer.state());
  return state;
}

// safetensors has no checksum of its own. This one does not depend on where the tensors lie in the file.
std::string checkpoint_crc(const NamedTensors& tensors) {
  std::uint32_t crc = 0;
  for (const auto& [name, tensor] : tensors)
    crc = extend_crc(extend_crc(crc, name), ElementBytes(tensor).bytes());
  return fmt::format("{:08x}", crc);
}

// An optimizer's state goes by position, so a list in another order could give moments to the wrong variable
// of the same shape. This ties each position to the model's name for it, which is empty if it has none.
Metadata optimized_names(const nn::Layer& model, const optim::Optimizer& optimizer) {
  std::unordered_map<const void*, std::string> keys;
  for (const auto& [key, variable] : Access::core(model).contents().variables)
    keys[&Access::cell(variable)] = key;
  Metadata names;
  for (std::size_t i = 0; i < optimizer.variables().size(); ++i)
    names[fmt::format("{}{}", optimizer_section, i)] = keys[&Access::cell(optimizer.variables()[i])];
  return names;
}

void check_checkpoint_version(const Metadata& metadata) {
  const auto found = metadata.find(checkpoint_version_key);
  if (found == metadata.end())
    refuse("it is not a checkpoint: its metadata has no {}; load() reads plain tensors",
           checkpoint_version_key);
  const std::string& text = found->second;
  std::uint64_t version = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), version).ptr != text.data() + text.size() ||
      version == 0)
    refuse("its checkpoint version {} is not a number from 1 up", excerpt(text));
  if (version > checkpoint_version)
    refuse("its checkpoint version is {}, which needs a newer tape; this one reads up to {}", version,
           checkpoint_version);
}

std::string misplaced_variables(const Metadata& stored, const Metadata& own) {
  const auto describe = [](const std::string& key) {
    return key.empty() ? "a variable outside the model" : excerpt(key);
  };
  std::string problems;
  for (const auto& [position, key] : own) {
    const auto found = stored.find(position);
    if (found != stored.end() && found->second != key)
      problems += fmt::format("\n  '{}' is for {}, not {}", position, describe(found->second), describe(key));
  }
  return problems;
}

void restore_training_state(NamedTensors stored, const Metadata& metadata, nn::Layer& model,
                            optim::Optimizer& optimizer) {
  const std::string misplaced = misplaced_variables(metadata, optimized_names(model, optimizer));
  StateWrites writes;
  try {
    check_state(training_state(model, optimizer), stored);
    if (!misplaced.empty()) fail("the optimizer has other variables, or another order:");
    Access::core(optimizer).stage_state(take_section(stored, optimizer_section), writes);
    Access::core(model).stage_state(take_section(stored, model_section), writes);
  } catch (const InvalidArgument& error) {
    refuse("{}{}", error.what(), misplaced);
  }
  writes.commit();
}

}  // namespace
}  // namespace detail::io

void save_checkpoint(const std::filesystem::path& path, const nn::Layer& model,
                     const optim::Optimizer& optimizer) {
  save_checkpoint(path, model, optimizer, {});
}

void save_checkpoint(const std::filesystem::path& path, const nn::Layer& model,
                     const optim::Optimizer& optimizer, const NamedTensors& extras) {
  using namespace detail::io;
  about_file("write", path, [&] {
    NamedTensors tensors = training_state(model, optimizer);
    add_section(tensors, extras_section, extras);
    check_savable(tensors);
    Metadata metadata = optimized_names(model, optimizer);
    metadata[checkpoint_version_key] = std::to_string(checkpoint_version);
    metadata[checkpoint_crc_key] = checkpoint_crc(tensors);
    OutputFile file(path);
    write_safetensors(file, tensors, metadata);
    file.commit();
  });
}

void load_checkpoint(const std::filesystem::path& path, nn::Layer& model, optim::Optimizer& optimizer) {
  NamedTensors ignored;
  load_checkpoint(path, model, optimizer, ignored);
}

void load_checkpoint(const std::filesystem::path& path, nn::Layer& model, optim::Optimizer& optimizer,
                     NamedTensors& extras) {
  using namespace detail::io;
  extras = about_file("read", path, [&] {
    const InputFile file(path);
    if (!looks_like_safetensors(file.start())) refuse_foreign(file.start(), "a checkpoint");
    const SafetensorsReader reader(file);
    const Metadata& metadata = reader.metadata();
    check_checkpoint_version(metadata);
    NamedTensors stored = reader.read_tensors();
    if (metadata.contains(checkpoint_crc_key) && metadata.at(checkpoint_crc_key) != checkpoint_crc(stored))
      refuse("it is damaged: its tensors do not match the {} in its metadata", checkpoint_crc_key);
    NamedTensors stored_extras = take_section(stored, extras_section);
    restore_training_state(std::move(stored), metadata, model, optimizer);
    return stored_extras;
  });
}

}  // namespace tape

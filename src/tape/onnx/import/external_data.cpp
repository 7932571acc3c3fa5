#include "tape/onnx/import/external_data.h"

#include <algorithm>
#include <charconv>

#include "tape/api/ops.h"
#include "tape/io/diagnostics.h"

namespace tape::detail::importer {
namespace {

bool lies_within(const std::filesystem::path& file, const std::filesystem::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

std::uint64_t byte_count_entry(const std::map<std::string, std::string>& entries, const char* key,
                               std::uint64_t fallback) {
  const auto entry = entries.find(key);
  if (entry == entries.end()) return fallback;
  const std::string& text = entry->second;
  std::uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size())
    io::refuse("its {} {} is not a count of bytes", key, io::excerpt(text));
  return count;
}

}  // namespace

// The name is judged before the disk is asked, and again once symbolic links are followed. A model that is
// itself a link has two folders: the Hugging Face cache links a model and its data into one folder of blobs.
std::filesystem::path ExternalData::resolve(const std::string& location) const try {
  namespace fs = std::filesystem;
  const fs::path relative = io::path_within_folder(location);
  const fs::path folder = fs::canonical(fs::absolute(model_).parent_path());
  const fs::path resolved_folder = fs::canonical(model_).parent_path();
  const bool is_beside_link = fs::exists(fs::symlink_status(folder / relative));
  fs::path file = fs::canonical((is_beside_link ? folder : resolved_folder) / relative);
  if (!lies_within(file, folder) && !lies_within(file, resolved_folder))
    io::refuse("it links outside the model's folder");
  return file;
} catch (const std::filesystem::filesystem_error& error) {
  io::refuse("{}", error.code().message());
}

Tensor ExternalData::read(const std::map<std::string, std::string>& entries, const io::StoredArray& array) {
  const auto location = entries.find("location");
  if (location == entries.end() || location->second.empty()) io::refuse("its external data has no location");
  try {
    const std::uint64_t bytes = array.bytes();
    const std::uint64_t offset = byte_count_entry(entries, "offset", 0);
    if (const std::uint64_t length = byte_count_entry(entries, "length", bytes); length != bytes)
      io::refuse("its length is {}, but shape {} takes {} bytes", length, array.extents, bytes);
    const std::filesystem::path path = resolve(location->second);
    const io::InputFile input(path);
    io::FileRange range(input, offset, bytes);

    // Tied weights may name one range. Beyond that, a small file must not fill the memory by being read
    // again.
    File& file = files_[path];
    Tensor& tensor = file.ranges[{offset, bytes, array.type}];
    if (tensor.defined()) return reshape(tensor, array.extents);
    file.bytes_read += bytes;
    if (file.bytes_read > input.size()) io::refuse("the tensors in it overlap");
    return tensor = io::read_elements(range, array);
  } catch (const FileError& error) {
    io::refuse("external data {}: {}", io::excerpt(location->second), error.what());
  }
}

}  // namespace tape::detail::importer

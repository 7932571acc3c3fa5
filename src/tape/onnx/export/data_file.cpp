#include "tape/onnx/export/data_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <climits>

#include "tape/io/diagnostics.h"
#include "tape/io/input.h"

namespace tape::detail::exporter {
namespace {

namespace fs = std::filesystem;

// A model that is reached through a link has its data beside its real self.
fs::path real_path(const fs::path& model) {
  std::error_code error;
  fs::path real = fs::weakly_canonical(fs::absolute(model, error), error);
  if (error) io::refuse("{}", error.message());
  return real;
}

// Ours always have a number. A plain "model.onnx.data" is another exporter's, and may serve a backup too.
bool is_data_name(std::string_view name, const std::string& model_name) {
  constexpr std::string_view ending = ".data";
  if (!name.starts_with(model_name + '.') || !name.ends_with(ending)) return false;
  name.remove_prefix(model_name.size());
  name.remove_suffix(ending.size());
  return name.size() > 1 && name.find_first_not_of("0123456789", 1) == std::string_view::npos;
}

// As a tensor's external_data holds it.
std::string location_entry(const fs::path& file) {
  const std::string name = file.filename();
  std::string entry = "location\x12";
  entry += static_cast<char>(name.size() < 128 ? name.size() : name.size() | 128);
  if (name.size() >= 128) entry += static_cast<char>(name.size() >> 7);
  return entry + name;
}

}  // namespace

fs::path reserve_data_file(const fs::path& model) {
  const fs::path real = real_path(model);
  // The weights are no more public than the model that they replace.
  struct stat replaced{};
  const mode_t permissions = ::stat(real.c_str(), &replaced) == 0 ? (replaced.st_mode & 0666) | 0200 : 0666;
  for (int number = 1;; ++number) {
    fs::path file = real;
    file += fmt::format(".{}.data", number);
    if (io::Descriptor(::open(file.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, permissions)).is_open())
      return file;
    if (errno != EEXIST) io::refuse_with_errno();
  }
}

std::vector<fs::path> data_files_of(const fs::path& model) try {
  const fs::path real = real_path(model);
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(real.parent_path())) {
    if (is_data_name(entry.path().filename().native(), real.filename())) files.push_back(entry.path());
  }
  if (files.empty() || fs::file_size(real) > INT_MAX) return {};
  const io::InputFile input(real);
  const std::string bytes = io::FileRange(input).read_string(input.size());
  std::erase_if(files, [&](const fs::path& file) { return bytes.find(location_entry(file)) == bytes.npos; });
  return files;
} catch (const fs::filesystem_error&) {
  return {};
} catch (const FileError&) {
  return {};
}

}  // namespace tape::detail::exporter

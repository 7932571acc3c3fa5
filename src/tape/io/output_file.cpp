#include "tape/io/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <optional>
#include <system_error>

#include "tape/io/diagnostics.h"

namespace tape::detail::io {
namespace {

// Saving to a link replaces the file that it points to, and keeps the link.
std::filesystem::path behind_links(std::filesystem::path path) {
  constexpr int most_links = 40;
  for (int links = 0; links < most_links; ++links) {
    std::error_code not_a_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
  refuse("its symbolic links form a loop");
}

// Those of the file to be replaced, if there is one. A rename alone would replace anything, a device too.
std::optional<mode_t> replaced_permissions(const std::filesystem::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT || !path.has_filename()) refuse_with_errno();
    return std::nullopt;
  }
  if (S_ISDIR(status.st_mode)) refuse("it is a directory");
  if (!S_ISREG(status.st_mode)) refuse("it is not a regular file");
  if (::faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) refuse_with_errno();
  return status.st_mode & 0777;
}

int open_unnamed([[maybe_unused]] const std::filesystem::path& folder, [[maybe_unused]] mode_t permissions) {
#ifdef O_TMPFILE
  // It will get its name through /proc.
  if (::access("/proc/self/fd", X_OK) == 0)
    return ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, permissions);
#endif
  return -1;
}

// EINVAL is from a file system that has no way to sync.
bool sync_to_disk(const Descriptor& descriptor) {
  while (::fsync(descriptor.number()) != 0) {
    if (errno != EINTR) return errno == EINVAL;
  }
  return true;
}

std::string new_draft_name() {
  static constinit std::atomic<std::uint64_t> drafts = 0;
  return fmt::format(".tape-{}-{}.tmp", ::getpid(), drafts++);
}

}  // namespace

template <class Create>
void OutputFile::name_draft(Create create) {
  while (draft_.empty()) {
    std::filesystem::path candidate = folder_ / new_draft_name();
    if (create(candidate.c_str())) {
      draft_ = std::move(candidate);
    } else if (errno != EEXIST) {
      refuse_with_errno();
    }
  }
}

OutputFile::OutputFile(const std::filesystem::path& path, Draft draft)
    : destination_(behind_links(path)),
      folder_(destination_.has_parent_path() ? destination_.parent_path() : ".") {
  const std::optional<mode_t> kept = replaced_permissions(destination_);
  const mode_t permissions = kept.value_or(0666);
  if (draft == Draft::unnamed_if_possible) descriptor_.adopt(open_unnamed(folder_, permissions));
  if (!descriptor_.is_open()) {
    name_draft([&](const char* name) {
      descriptor_.adopt(::open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, permissions));
      return descriptor_.is_open();
    });
  }
  // Undoes the umask. It fails on file systems with no permissions, which is no reason not to save.
  if (kept) ::fchmod(descriptor_.number(), permissions);
}

OutputFile::~OutputFile() {
  if (!draft_.empty()) ::unlink(draft_.c_str());
}

void OutputFile::write(std::string_view bytes) {
  constexpr std::size_t longest_write = std::size_t{1} << 30;
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_.number(), bytes.data(), std::min(bytes.size(), longest_write));
    if (count < 0 && errno != EINTR) refuse_with_errno();
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
}

void OutputFile::commit() {
  if (!sync_to_disk(descriptor_)) refuse_with_errno();
  if (draft_.empty()) {
    const std::string unnamed = fmt::format("/proc/self/fd/{}", descriptor_.number());
    name_draft([&](const char* name) {
      return ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
    });
  }
  if (!descriptor_.close() || std::rename(draft_.c_str(), destination_.c_str()) != 0) refuse_with_errno();
  draft_.clear();
  // A folder that may be written but not read cannot be synced.
  const Descriptor folder(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.is_open() && !sync_to_disk(folder)) {
    refuse("it is written, but a crash may bring back the old file, since its folder was not synced: {}",
           std::generic_category().message(errno));
  }
}

std::string little_endian(std::uint64_t value, std::size_t bytes) {
  std::string encoded(bytes, '\0');
  for (std::size_t i = 0; i < bytes; ++i) encoded[i] = static_cast<char>(value >> (8 * i));
  return encoded;
}

}  // namespace tape::detail::io

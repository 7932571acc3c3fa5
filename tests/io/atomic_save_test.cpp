#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "io/samples.h"
#include "tape/io/output_file.h"

namespace {

namespace fs = std::filesystem;
using detail::io::OutputFile;

std::ptrdiff_t count_files(const ScratchFolder& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

// The wait status of a child that may write only `limit` bytes to a file, and calls `at_limit` on the next.
int run_with_file_limit(rlim_t limit, void (*at_limit)(int), const std::function<bool()>& succeeds) {
  const pid_t child = fork();
  if (child == 0) {
    const rlimit limits = {limit, limit};
    const bool limited = std::signal(SIGXFSZ, at_limit) != SIG_ERR && setrlimit(RLIMIT_FSIZE, &limits) == 0;
    // noexcept, because an exception would carry the child on into the other tests.
    _exit([&]() noexcept { return limited && succeeds() ? 0 : 1; }());
  }
  int status = -1;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

bool has_unnamed_files([[maybe_unused]] const ScratchFolder& folder) {
#ifdef O_TMPFILE
  return detail::io::Descriptor(open(folder.path().c_str(), O_TMPFILE | O_WRONLY, 0600)).is_open();
#else
  return false;
#endif
}

void save_by_suffix(const fs::path& path, const Tensor& tensor) {
  if (path.extension() == ".npy") return save_npy(path, tensor);
  save(path, {{"w", tensor}});
}

}  // namespace

TEST_CASE("a save that is stopped at any point leaves the old file whole") {
  const ScratchFolder folder;
  const fs::path path = folder / GENERATE("out.safetensors", "out.npz", "out.npy");
  const Tensor larger = arange(0, 1000);
  save_by_suffix(path, larger);
  const std::uintmax_t full_size = fs::file_size(path);
  save_by_suffix(path, tensor(1));
  const std::string old = read_file(path);
  const auto saving = [&] { save_by_suffix(path, larger); };

  for (const std::uintmax_t limit : {std::uintmax_t{0}, std::uintmax_t{20}, full_size / 2, full_size - 1}) {
    const std::ptrdiff_t files = count_files(folder);
    const auto disk_is_full = [&] { return bool(throws<FileError>(saving, {path.string(), "too large"})); };
    CHECK(run_with_file_limit(limit, SIG_IGN, disk_is_full) == 0);
    CHECK(read_file(path) == old);
    CHECK(count_files(folder) == files);

    const int status = run_with_file_limit(limit, [](int) { std::raise(SIGKILL); }, disk_is_full);
    CHECK((WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL));
    CHECK(read_file(path) == old);
    CHECK(count_files(folder) == files + (has_unnamed_files(folder) ? 0 : 1));
  }
  saving();
  CHECK(fs::file_size(path) == full_size);
}

TEST_CASE("a named draft goes away whether or not it is committed") {
  const ScratchFolder folder;
  write_file(folder / "out", "old");
  for (const bool commits : {false, true}) {
    {
      OutputFile file(folder / "out", OutputFile::Draft::named);
      file.write("new");
      CHECK(count_files(folder) == 2);
      if (commits) file.commit();
    }
    CHECK(read_file(folder / "out") == (commits ? "new" : "old"));
    CHECK(count_files(folder) == 1);
  }
}

TEST_CASE("a save keeps links and permissions, and takes the longest file name") {
  const ScratchFolder folder;
  const fs::path target = folder / std::string(255, 'n');
  fs::create_symlink(target.filename(), folder / "link");
  save_npy(folder / "link", tensor(1));
  for (const auto permissions : {fs::perms(0600), fs::perms(0666)}) {
    fs::permissions(target, permissions);
    save_npy(folder / "link", tensor(2));
    CHECK(fs::status(target).permissions() == permissions);
  }
  CHECK(fs::is_symlink(folder / "link"));
  CHECK(same(load_npy(target), tensor(2)));
  CHECK(count_files(folder) == 2);
}

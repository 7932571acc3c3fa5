// libFuzzer's target for the reader that TAPE_FUZZ_FORMAT names. Any input must load or get a FileError.
#include <sys/mman.h>
#include <tape/io.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>

namespace {

// A file in memory, so that the readers are reached through the public calls.
std::filesystem::path file_holding(const std::uint8_t* data, std::size_t size) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size))
    throw std::runtime_error("cannot write the input");
  return "/proc/self/fd/" + std::to_string(file);
}

tape::NamedTensors load_as(std::string_view format, const std::filesystem::path& path) {
  if (format == "npy") return {{"", tape::load_npy(path)}};
  if (format == "idx") return {{"", tape::load_idx(path)}};
  return tape::load(path);
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const char* const format = std::getenv("TAPE_FUZZ_FORMAT");
  if (format == nullptr) throw std::runtime_error("set TAPE_FUZZ_FORMAT to npy, npz, safetensors or idx");
  tape::reset_peak_memory();
  try {
    load_as(format, file_holding(data, size));
  } catch (const tape::FileError& error) {
    if (std::string_view(error.what()).size() > 2000) throw std::runtime_error("the message is too long");
  }
  // Deflate packs 1,032 bytes into one at best, int8 widens fourfold, and Fortran order takes a copy.
  if (tape::memory_stats().peak_bytes > size * 1032 * 4 * 2)
    throw std::runtime_error("too much was allocated");
  return 0;
}

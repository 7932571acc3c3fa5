// Chooses the format, and puts the file's name on every error.
#include "tape/io.h"
#include "tape/io/diagnostics.h"
#include "tape/io/numpy.h"
#include "tape/io/safetensors.h"
#include "tape/io/zip.h"

namespace tape {

void save(const std::filesystem::path& path, const NamedTensors& tensors) {
  using namespace detail::io;
  about_file("write", path, [&] {
    const bool is_npz = path.native().ends_with(".npz");
    if (!is_npz && !path.native().ends_with(".safetensors"))
      refuse("its name must end in .safetensors or .npz, which chooses the format");
    OutputFile file(path);
    if (is_npz) {
      write_npz(file, tensors);
    } else {
      write_safetensors(file, tensors);
    }
    file.commit();
  });
}

NamedTensors load(const std::filesystem::path& path) {
  using namespace detail::io;
  return about_file("read", path, [&] {
    const InputFile file(path);
    const std::string start = file.start();
    if (looks_like_safetensors(start)) return SafetensorsReader(file).read_tensors();
    if (start.starts_with(zip_member_magic) || start.starts_with(zip_end_magic)) return read_npz(file);
    refuse_foreign(start, "a safetensors or .npz file");
  });
}

void save_npy(const std::filesystem::path& path, const Tensor& tensor) {
  using namespace detail::io;
  about_file("write", path, [&] {
    OutputFile file(path);
    write_npy(file, tensor);
    file.commit();
  });
}

Tensor load_npy(const std::filesystem::path& path) {
  using namespace detail::io;
  return about_file("read", path, [&] {
    const InputFile file(path);
    FileRange whole(file);
    return read_npy(whole);
  });
}

}  // namespace tape

// Chooses the format, and puts the file's name on every error.
#include <strings.h>

#include "tape/io.h"
#include "tape/io/diagnostics.h"
#include "tape/io/numpy.h"
#include "tape/io/safetensors.h"
#include "tape/io/shards.h"
#include "tape/io/zip.h"

namespace tape {
namespace detail::io {
namespace {

bool has_ending(const std::filesystem::path& path, const std::string& ending) {
  const std::string& name = path.native();
  return name.size() >= ending.size() &&
         strcasecmp(name.c_str() + name.size() - ending.size(), ending.c_str()) == 0;
}

NamedTensors read_tensors(const InputFile& file) {
  const std::string start = file.start();
  if (looks_like_safetensors(start)) return SafetensorsReader(file).read_tensors();
  if (start.starts_with(zip_member_magic) || start.starts_with(zip_end_magic)) return read_npz(file);
  refuse_foreign(start, "a safetensors or .npz file");
}

}  // namespace
}  // namespace detail::io

void save(const std::filesystem::path& path, const NamedTensors& tensors) {
  using namespace detail::io;
  about_file("write", path, [&] {
    const bool is_npz = has_ending(path, ".npz");
    if (!is_npz && !has_ending(path, ".safetensors"))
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
    if (looks_like_shard_index(file.start())) return read_shards(file, path.parent_path(), read_tensors);
    return read_tensors(file);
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

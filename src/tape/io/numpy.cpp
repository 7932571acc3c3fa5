#include "tape/io/numpy.h"

#include "tape/io/diagnostics.h"
#include "tape/io/zip.h"

namespace tape::detail::io {
namespace {

constexpr std::string_view npy_magic = "\x93NUMPY";
constexpr std::string_view npy_suffix = ".npy";
constexpr std::uint64_t max_npy_header_bytes = 1'000'000;

// All that comes before the elements. Version 1 has room for any shape of rank 16.
std::string npy_preamble(const Tensor& tensor) {
  const StoredType& type = stored_type(tensor.dtype());
  if (type.numpy_name.empty())
    refuse("NumPy has no {}; cast it to float32, or use safetensors", tensor.dtype());
  const std::string shape = printable(tensor.shape());
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   type.bytes == 1 ? '|' : '<', type.numpy_name,
                                   shape.substr(1, shape.size() - 2), tensor.rank() == 1 ? "," : "");
  constexpr std::size_t alignment = 64;
  const std::string start = std::string(npy_magic) + little_endian(1, 2);
  header.append(alignment - 1 - (start.size() + 2 + header.size()) % alignment, ' ').push_back('\n');
  return start + little_endian(header.size(), 2) + header;
}

}  // namespace

Tensor read_npy(ByteStream& stream) {
  const std::string magic = stream.read_up_to(npy_magic.size());
  if (magic != npy_magic) refuse_foreign(magic + stream.read_up_to(magic_bytes), "a .npy file");
  const std::uint64_t major = stream.read_unsigned(1);
  const std::uint64_t minor = stream.read_unsigned(1);
  if (major < 1 || major > 3 || minor != 0)
    refuse("its .npy version is {}.{}, not 1.0, 2.0 or 3.0", major, minor);
  const std::uint64_t header_bytes = stream.read_unsigned(major == 1 ? 2 : 4);
  if (header_bytes > max_npy_header_bytes)
    refuse("its header of {} bytes is above the limit of {}", header_bytes, max_npy_header_bytes);
  Tensor tensor = read_elements(stream, parse_npy_header(stream.read_string(header_bytes)));
  stream.expect_end();
  return tensor;
}

void write_npy(OutputFile& file, const Tensor& tensor) {
  file.write(npy_preamble(tensor));
  file.write(ElementBytes(tensor).bytes());
}

NamedTensors read_npz(const InputFile& file) {
  const std::vector<ZipMember> members = list_zip(file);
  for (const ZipMember& member : members) {
    if (member.name.ends_with("/data.pkl")) refuse("it is {}", pytorch_file);
  }
  NamedTensors tensors;
  for (const ZipMember& member : members) {
    std::string_view name = member.name;
    check_utf8_name(name);
    if (name.ends_with('/') && member.bytes == 0) continue;  // a folder, as `zip -r` lists them
    if (name.ends_with(npy_suffix)) name.remove_suffix(npy_suffix.size());
    const auto [entry, is_new] = tensors.try_emplace(std::string(name));
    if (!is_new) refuse("it has the name {} twice", excerpt(name));
    entry->second = about_tensor(name, [&] { return read_npy(*open_zip_member(file, member)); });
  }
  return tensors;
}

void write_npz(OutputFile& file, const NamedTensors& tensors) {
  check_savable(tensors);
  ZipWriter zip(file);
  for (const auto& entry : tensors) {
    about_tensor(entry.first, [&] {
      zip.add(entry.first + std::string(npy_suffix),
              {npy_preamble(entry.second), ElementBytes(entry.second).bytes()});
    });
  }
  zip.finish();
}

}  // namespace tape::detail::io

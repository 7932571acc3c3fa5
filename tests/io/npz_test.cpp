#include "io/samples.h"
#include "tape/io/zip.h"

namespace {

const std::string one_byte_array = npy_bytes(npy_header("|u1", "()"), "\7");

std::string zip_bytes(const std::vector<std::pair<std::string, std::string>>& members,
                      std::uint64_t zip64_from = detail::io::zip64_marker) {
  const ScratchFolder folder;
  detail::io::OutputFile file(folder / "archive");
  detail::io::ZipWriter zip(file, zip64_from);
  for (const auto& [name, contents] : members) zip.add(name, {contents});
  zip.finish();
  file.commit();
  return read_file(folder / "archive");
}

// Overwrites a field of the last directory entry.
std::string with_entry_field(std::string archive, std::size_t offset, const std::string& value) {
  return archive.replace(archive.rfind("PK\1\2") + offset, value.size(), value);
}

}  // namespace

TEST_CASE(".npz files from NumPy load") {
  CHECK(same_entries(load(fixture("npz/stored.npz")), every_numpy_type()));
  CHECK(same_entries(load(fixture("npz/deflated.npz")), every_numpy_type()));
  CHECK(same_entries(load(fixture("npz/streamed.npz")), {{"w", counting_matrix()}}));
}

TEST_CASE("an archive may have folders, a comment, and members with no suffix") {
  std::string archive = zip_bytes({{"a/", ""}, {"a/b", one_byte_array}});
  const std::string comment = "PK\5\6 is in this comment, which is longer than the record";
  archive.replace(archive.size() - 2, 2, encoded(comment.size(), 2) + comment);
  CHECK(same_entries(load_bytes(load, archive), {{"a/b", tensor<std::uint8_t>(7)}}));
}

TEST_CASE("zip64 fields are written for large sizes and offsets only") {
  const Tensor seven = tensor<std::uint8_t>(7);
  for (const std::uint64_t zip64_from : {0, 1, 100, 1000}) {
    const std::string archive = zip_bytes({{"a.npy", one_byte_array}, {"b.npy", one_byte_array}}, zip64_from);
    CHECK((archive.find("PK\6\6") != std::string::npos) == (zip64_from < 1000));
    CHECK(same_entries(load_bytes(load, archive), {{"a", seven}, {"b", seven}}));
  }
}

TEST_CASE("an .npz holds more members than 16 bits can count") {
  const ScratchFolder folder;
  const Tensor seven = tensor(7);
  NamedTensors many;
  for (int i = 0; i < 65'537; ++i) many[std::to_string(i)] = seven;
  save(folder / "many.npz", many);
  const NamedTensors loaded = load(folder / "many.npz");
  CHECK(loaded.size() == many.size());
  CHECK(same(loaded.at("65536"), seven));
}

TEST_CASE("no flipped bit in an .npz changes what loads") {
  const ScratchFolder folder;
  const NamedTensors expected = {{"w", counting_matrix()}};
  save(folder / "stored.npz", expected);
  for (const std::string& whole :
       {read_file(folder / "stored.npz"), read_file(fixture("npz/streamed.npz"))}) {
    CHECK(refuses_every_prefix(load, whole));
    for (std::size_t i = 0; i < whole.size(); ++i) {
      std::string damaged = whole;
      damaged[i] = static_cast<char>(damaged[i] ^ 1 << i % 8);
      CAPTURE(i);
      try {
        const NamedTensors loaded = load_bytes(load, damaged);
        CHECK(same_entries(loaded, expected));
      } catch (const FileError& error) {
        CHECK(mentions(error.what(), {"sample"}));
      }
    }
  }
}

TEST_CASE("bad .npz members are named") {
  CHECK(refuses(load, zip_bytes({{"a.npy", one_byte_array}, {"a", one_byte_array}}), "'a' twice"));
  CHECK(refuses(load, zip_bytes({{"caf\xe9.npy", one_byte_array}}), "'caf\\xe9.npy' is not UTF-8"));
  CHECK(refuses(load, zip_bytes({{"notes.txt", "hello"}}), "'notes.txt': it is not a .npy file"));
  CHECK(refuses(load, zip_bytes({{"model/data.pkl", "\x80\2"}}), "PyTorch pickle"));
  CHECK(refuses(load, zip_bytes({{"a.npy", npy_bytes(npy_header("<f4", "(99999999,)"))}}),
                "'a': it is cut short"));
}

TEST_CASE("a zip directory that lies is refused") {
  const std::string archive = zip_bytes({{"a.npy", one_byte_array}, {"b.npy", one_byte_array}});
  CHECK(refuses(load, with_entry_field(archive, 8, "\1"), "encrypted"));
  CHECK(refuses(load, with_entry_field(archive, 10, "\x0c"), "compression method 12"));
  CHECK(refuses(load, with_entry_field(archive, 16, "abcd"), "CRC"));
  CHECK(refuses(load, with_entry_field(archive, 20, "abcd"), "overlaps the zip directory"));
  CHECK(refuses(load, with_entry_field(archive, 24, "abcd"), "its size is not"));
  CHECK(refuses(load, with_entry_field(archive, 42, encoded(5, 4)), "overlaps another"));
  const std::string wide = zip_bytes({{"a.npy", one_byte_array}}, 0);
  CHECK(
      refuses(load, replaced(wide, encoded(1, 8) + encoded(1, 8), std::string(16, 'x')), "limit of 1000000"));
}

#include <zlib.h>

#include "io/samples.h"

namespace {

std::string idx_bytes(char type, const std::vector<std::uint32_t>& extents, const std::string& data) {
  std::string bytes = {0, 0, type, static_cast<char>(extents.size())};
  for (const std::uint32_t extent : extents) bytes += encoded(__builtin_bswap32(extent), 4);
  return bytes + data;
}

std::string gzipped(const std::string& bytes) {
  const ScratchFolder folder;
  gzFile file = gzopen((folder / "packed").c_str(), "wb");
  REQUIRE(gzfwrite(bytes.data(), 1, bytes.size(), file) == bytes.size());
  REQUIRE(gzclose(file) == Z_OK);
  return read_file(folder / "packed");
}

}  // namespace

TEST_CASE("IDX loads plain, gzipped, and from several gzip streams") {
  const std::string plain = read_file(fixture("idx/matrix-idx2-ubyte"));
  const Tensor expected = counting_matrix(DType::uint8);
  CHECK(same(load_idx(fixture("idx/matrix-idx2-ubyte")), expected));
  CHECK(same(load_idx(fixture("idx/matrix-idx2-ubyte.gz")), expected));
  CHECK(same(load_bytes(load_idx, gzipped(plain.substr(0, 7)) + gzipped(plain.substr(7)) + encoded(0, 8)),
             expected));
}

TEST_CASE("IDX elements of every type are big-endian") {
  const auto scalar = [](char type, const std::string& data) {
    return load_bytes(load_idx, idx_bytes(type, {}, data));
  };
  CHECK(same(scalar(0x09, "\xfe"), tensor<int>(-2)));
  CHECK(same(scalar(0x0B, "\xff\x01"), tensor<int>(-255)));
  CHECK(same(scalar(0x0C, "\1\2\3\4"), tensor<int>(0x01020304)));
  CHECK(same(scalar(0x0D, "\xbf\xc0" + encoded(0, 2)), tensor(-1.5)));
  CHECK(same(scalar(0x0E, "\xbf\xf8" + encoded(0, 6)), tensor<double>(-1.5)));
  CHECK(same(load_bytes(load_idx, idx_bytes(0x08, {0, 3}, "")), zeros({0, 3}, DType::uint8)));
}

TEST_CASE("gzipped data of many blocks loads, however well it compresses") {
  constexpr int count = 1'000'000;
  const Tensor noisy = cast(Rng(1).integers({count}, 0, 256), DType::uint8);
  const Tensor repetitive = cast(tile(arange(0, 250), {count / 250}), DType::uint8);
  for (const Tensor& values : {noisy, repetitive}) {
    const std::vector<std::uint8_t> data = values.to_vector<std::uint8_t>();
    const Tensor loaded = load_bytes(load_idx, gzipped(idx_bytes(0x08, {count}, {data.begin(), data.end()})));
    CHECK(loaded.to_vector<std::uint8_t>() == data);
  }
}

TEST_CASE("an IDX header cannot claim more than is there") {
  for (const std::uint32_t claimed : {1'000'001U, 0xffffffffU}) {
    const std::string bytes = idx_bytes(0x08, {claimed}, std::string(1'000'000, 'x'));
    CHECK(refuses(load_idx, bytes, "cut short"));
    CHECK(refuses(load_idx, gzipped(bytes), "cut short"));
  }
  CHECK(refuses(load_idx, idx_bytes(0x08, {0xffffffff, 0xffffffff}, ""), "overflows"));
  CHECK(refuses(load_idx, idx_bytes(0x08, std::vector<std::uint32_t>(17, 1), "x"), "rank"));
}

TEST_CASE("damaged IDX files are refused") {
  CHECK(refuses(load_idx, idx_bytes(0x0A, {1}, "x"), "not an IDX file"));
  CHECK(refuses(load_idx, idx_bytes(0x08, {1}, "xy"), "longer than its header says"));
  std::string packed = read_file(fixture("idx/matrix-idx2-ubyte.gz"));
  CHECK(refuses_every_prefix(load_idx, packed));
  CHECK(refuses_every_prefix(load_idx, read_file(fixture("idx/matrix-idx2-ubyte"))));
  packed[packed.size() - 8] ^= 1;
  CHECK(refuses(load_idx, packed, "damaged"));
}

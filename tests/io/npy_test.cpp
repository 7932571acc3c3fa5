#include "io/samples.h"

namespace {

Tensor load_array(const std::string& type, const std::string& shape, const std::string& data) {
  return load_bytes(load_npy, npy_bytes(npy_header(type, shape), data));
}

}  // namespace

TEST_CASE(".npy files from NumPy load") {
  for (const char* name : {"npy/plain.npy", "npy/version2.npy", "npy/version3.npy"})
    CHECK(same(load_npy(fixture(name)), counting_matrix()));
  CHECK(same(load_npy(fixture("npy/fortran_big_endian_int16.npy")), counting_matrix(DType::int32)));
}

TEST_CASE("save_npy writes the bytes that NumPy writes") {
  const ScratchFolder folder;
  save_npy(folder / "out.npy", counting_matrix());
  CHECK(read_file(folder / "out.npy") == read_file(fixture("npy/plain.npy")));
}

TEST_CASE("save_npy round-trips every rank and NumPy dtype") {
  const ScratchFolder folder;
  NamedTensors tensors = every_numpy_type();
  tensors["vector"] = arange(0, 3);
  tensors["highest rank"] = ones(std::vector<int>(16, 1));
  for (const auto& entry : tensors) {
    save_npy(folder / "out", entry.second);
    CHECK(same(load_npy(folder / "out"), entry.second));
  }
}

TEST_CASE("Fortran order reverses all the axes") {
  std::string data;
  for (char i = 0; i < 24; ++i) data += i;
  const std::string header = replaced(npy_header("|u1", "(2, 3, 4)"), "False", "True");
  CHECK(same(load_bytes(load_npy, npy_bytes(header, data)),
             transpose(reshape(arange(0, 24, 1, DType::uint8), {4, 3, 2}))));
}

TEST_CASE("integers widen with their sign, and uint64 must fit") {
  const std::string all_ones(8, '\xff');
  CHECK(same(load_array("|i1", "(2,)", "\x80\x7f"), tensor<int>({-128, 127})));
  CHECK(same(load_array("<i2", "(4,)", all_ones), full({4}, -1, DType::int32)));
  CHECK(same(load_array("<u2", "(4,)", all_ones), full({4}, 65535, DType::int32)));
  CHECK(same(load_array(">u4", "(2,)", all_ones), full({2}, 4294967295.0, DType::int64)));
  CHECK(load_array("<u8", "()", encoded(INT64_MAX, 8)).item<std::int64_t>() == INT64_MAX);
  CHECK(refuses(load_npy, npy_bytes(npy_header("<u8", "()"), all_ones), "18446744073709551615 does not fit"));
}

TEST_CASE("a boolean byte other than 0 loads as exactly true") {
  const ScratchFolder folder;
  save_npy(folder / "out", load_array("|b1", "(3,)", encoded(0xff0200, 3)));
  CHECK(read_file(folder / "out").ends_with(encoded(0x010100, 3)));
}

TEST_CASE(".npy headers load as other writers spell them") {
  for (const char* header :
       {R"({"shape":(1,2),"fortran_order":False,"descr":"u1"})",
        "{u'descr': u'=u1', u'fortran_order': False, u'shape': (1L, 2L)}",
        " {\t'descr' : '<u1' ,\r\n'fortran_order' : True , 'shape' : ( 1 , 2 , ) , }\r\n"})
    CHECK(same(load_bytes(load_npy, npy_bytes(header, "\3\4")), tensor<std::uint8_t>({{3, 4}})));
}

TEST_CASE(".npy files of types that a tensor cannot hold say which") {
  const auto of_type = [](const char* type) { return npy_bytes(npy_header(type, "(0,)")); };
  CHECK(refuses(load_npy, of_type("|O"), "pickle"));
  CHECK(refuses(load_npy, of_type("<U3"), "strings"));
  CHECK(refuses(load_npy, of_type("<c8"), "complex"));
  CHECK(refuses(load_npy, of_type("<M8[s]"), "dates"));
  CHECK(refuses(load_npy, of_type("<f16"), "'<f16'"));
  CHECK(refuses(load_npy, of_type("<"), "unknown type"));
  CHECK(refuses(load_npy, npy_bytes("{'descr': [('a', '<f4')]}"), "structured"));
}

TEST_CASE("damaged .npy files are refused") {
  const auto of_shape = [](const char* shape) { return npy_bytes(npy_header("|u1", shape), "xy"); };
  CHECK(refuses(load_npy, of_shape("(1000000000000,)"), "cut short"));
  CHECK(refuses(load_npy, of_shape("(1,)"), "longer than its header says"));
  CHECK(refuses(load_npy, of_shape("(-2,)"), "expected an extent"));
  CHECK(refuses(load_npy, of_shape("(2.0,)"), "expected ')'"));
  CHECK(refuses(load_npy, of_shape("(9223372036854775808,)"), "overflows"));
  CHECK(refuses(load_npy, of_shape("(0, 4294967296, 4294967296)"), "overflows"));
  CHECK(refuses(load_npy, of_shape("(2,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), "rank"));
  CHECK(refuses(load_npy, of_shape("(2,), 'shape': (2,)"), "'shape' twice"));
  CHECK(refuses(load_npy, of_shape("(2,), 'other': 1"), "unknown key 'other'"));
  CHECK(refuses(load_npy, of_shape("(2,)} {"), "expected its end"));
  CHECK(refuses(load_npy, npy_bytes("{'descr': '<f4', 'shape': ()}"), "lacks 'fortran_order'"));
  CHECK(refuses(load_npy, "\x93NUMPY" + encoded(4, 2), "version is 4.0"));
  CHECK(refuses(load_npy, "\x93NUMPY" + encoded(2, 2) + encoded(0xffffffff, 4), "above the limit"));
  CHECK(refuses_every_prefix(load_npy, read_file(fixture("npy/plain.npy"))));
}

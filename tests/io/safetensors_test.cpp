#include "io/samples.h"

namespace {

std::string safetensors_bytes(const std::string& header, const std::string& data = "") {
  return encoded(header.size(), 8) + header + data;
}

std::string two_bytes(const std::string& name, const std::string& offsets = "0,2") {
  return '"' + name + R"(":{"dtype":"U8","shape":[2],"data_offsets":[)" + offsets + "]}";
}

// A valid file with one edit in its header.
std::string edited(const std::string& from, const std::string& to) {
  return safetensors_bytes(replaced("{" + two_bytes("w") + "}", from, to), "\3\4");
}

}  // namespace

TEST_CASE("safetensors files from Python load") {
  NamedTensors expected = every_numpy_type();
  expected["bfloat16"] = counting_matrix(DType::bfloat16);
  CHECK(same_entries(load(fixture("safetensors/every_type.safetensors")), expected));
}

TEST_CASE("8-bit floats widen to float32") {
  const auto widened = [](const std::string& dtype) {
    const std::string header = R"({"w":{"dtype":")" + dtype + R"(","shape":[8],"data_offsets":[0,8]}})";
    return load_bytes(load, safetensors_bytes(header, encoded(0xfc'80'7f'7e'7b'c1'01'00, 8))).at("w");
  };
  CHECK(widened("F8_E4M3").dtype() == DType::float32);
  CHECK(near(widened("F8_E4M3"), {0, 0x1p-9, -2.25, 352, 448, not_a_number, -0.0, -384}, 0));
  CHECK(near(widened("F8_E4M3FNUZ"), {0, 0x1p-10, -1.125, 176, 224, 240, not_a_number, -192}, 0));
  CHECK(near(widened("F8_E5M2"), {0, 0x1p-16, -2.5, 57344, not_a_number, not_a_number, -0.0, -infinity}, 0));
  CHECK(near(widened("F8_E5M2FNUZ"), {0, 0x1p-17, -1.25, 28672, 49152, 57344, not_a_number, -32768}, 0));
  CHECK(near(widened("F8_E8M0"), {0x1p-127, 0x1p-126, 0x1p66, 0x1p-4, 0.5, 1, 2, 0x1p125}, 0));
}

TEST_CASE("saved safetensors have every element aligned") {
  const ScratchFolder folder;
  save(folder / "out.safetensors", {{"a", tensor<std::uint8_t>({3})}, {"b", tensor<std::int64_t>(4)}});
  CHECK(read_file(folder / "out.safetensors") ==
        safetensors_bytes(R"({"b":{"dtype":"I64","shape":[],"data_offsets":[0,8]},)"
                          R"("a":{"dtype":"U8","shape":[1],"data_offsets":[8,9]}}       )",
                          encoded(4, 8) + "\3"));
}

TEST_CASE("safetensors headers may have spaces, escapes, unknown fields and null metadata") {
  const NamedTensors expected = {{"w", tensor<std::uint8_t>({3, 4})}};
  CHECK(same_entries(load_bytes(load, edited("{\"w\"", "\r\n {\n\"\\u0077\"")), expected));
  CHECK(same_entries(load_bytes(load, edited("\"dtype", R"("new":{"shape":[-1.5,null,{}]},"dtype)")),
                     expected));
  CHECK(same_entries(load_bytes(load, edited("\"w", R"("__metadata__":null,"w)")), expected));
  CHECK(same_entries(load_bytes(load, edited("\"w", R"("__metadata__":{"shape":"x"},"w)")), expected));
}

TEST_CASE("a header's length is not mistaken for another format's magic number") {
  for (const std::size_t length : {0x0280, 0x8b1f, 0x3c})
    CHECK(load_bytes(load, safetensors_bytes("{}" + std::string(length - 2, ' '))).empty());
}

TEST_CASE("safetensors entries are checked") {
  CHECK(refuses(load, edited("U8", "F6_E2M3"), "'w': its dtype 'F6_E2M3' is not supported"));
  CHECK(refuses(load, edited("\"U8\"", "8"), "dtype is not a string"));
  for (const char* shape : {"[-2]", "[2.0]", "[[2]]", "2", "{}", "[\"2\"]", "[true]", "null"})
    CHECK(refuses(load, edited("[2]", shape), "'w': its shape is not"));
  for (const char* offsets : {"[0]", "[0,2,2]", "[-1,1]", "[0,18446744073709551616]"})
    CHECK(refuses(load, edited("[0,2]", offsets), "'w': its data_offsets are not"));
  CHECK(refuses(load, edited("[2]", "[1000000000000]"), "takes 1000000000000 bytes"));
  CHECK(refuses(load, edited("[2]", "[4294967296,4294967296]"), "overflows"));
  CHECK(refuses(load, edited("[2]", "[2,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]"), "rank"));
  CHECK(refuses(load, edited("shape", "shapes"), "lacks 'shape'"));
  CHECK(refuses(load, edited("[2]", R"([2],"shape":[1])"), "'shape' twice"));
  CHECK(refuses(load, edited("\"w", R"("v":[],"w)"), "'v': it is not described"));
  CHECK(refuses(load, edited("\"w", R"("__metadata__":{"a":1},"w)"), "metadata is not"));
  CHECK(refuses(load, edited("\"w", R"("__metadata__":{"a":"","a":""},"w)"), "'a' twice"));
}

TEST_CASE("every byte of safetensors data belongs to one tensor") {
  const auto with_second = [](const std::string& entry, const std::string& data) {
    return safetensors_bytes("{" + entry + "," + two_bytes("w") + "}", data);
  };
  CHECK(same(load_bytes(load, with_second(two_bytes("v", "2,4"), "\1\2\3\4")).at("v"),
             tensor<std::uint8_t>({3, 4})));
  CHECK(refuses(load, with_second(two_bytes("w", "2,4"), "abcd"), "'w' twice"));
  CHECK(refuses(load, with_second(two_bytes("v", "1,3"), "abc"), "'v': it overlaps"));
  CHECK(refuses(load, with_second(two_bytes("v", "3,5"), "abcde"), "belong to no tensor"));
  CHECK(refuses(load, with_second(two_bytes("v", "2,4"), "abcde"), "longer than its header says"));
  CHECK(refuses(load, edited("2]", "1000000000000]"), "cut short"));
}

TEST_CASE("damaged safetensors headers are refused") {
  CHECK(refuses(load, edited("\"w", "\"\xff"), "UTF-8"));
  CHECK(refuses(load, edited("}}", "}"), "not valid JSON"));
  CHECK(refuses(load, edited("}}", "}}" + encoded(0, 1) + "x"), "NUL"));
  CHECK(refuses(load, edited("\"dtype", "\"deep\":" + std::string(100'000, '[')), "nested deeper"));
  CHECK(refuses(load, safetensors_bytes(" []"), "not a JSON object"));
  CHECK(refuses(load, encoded(100'000'001, 8) + "{}", "above the limit"));
  CHECK(refuses(load, encoded(UINT64_MAX, 8) + "{}", "above the limit"));
  CHECK(refuses(load, encoded(99'000'000, 8) + "{}", "cut short"));
  CHECK(refuses_every_prefix(load, edited("w", "w")));
}

// Stored tensors, external data, and what is refused at load.
#include "support/files.h"
#include "model_text.h"
#include "support/checks.h"

namespace {

Tensor load_tensor_text(const std::string& text) {
  const ScratchFolder folder;
  write_file(folder / "tensor.pb", tensor_bytes(text));
  return onnx::load_tensor(folder / "tensor.pb");
}

Verdict refuses_nodes(const std::string& nodes, const std::vector<std::string>& words, int opset = 21) {
  return throws<FileError>([&] { return load_graph("(float[n] x) => (float[n] y) {" + nodes + "}", opset); },
                           words);
}

std::string external_entry(const std::string& key, const std::string& value) {
  return " external_data { key: '" + key + "' value: '" + value + "' }";
}

std::string external_weights(const std::string& name, const std::string& entries,
                             const std::string& extent = "2") {
  return "initializer { name: '" + name + "' dims: " + extent + " data_type: 1 data_location: EXTERNAL" +
         entries + "}";
}

// A model in a folder of its own, with the floats 1, 2 and 3 in files inside and outside it.
struct ExternalSetting {
  ScratchFolder root;
  std::filesystem::path folder = root / "model";

  ExternalSetting() {
    std::filesystem::create_directories(folder / "data");
    std::filesystem::create_directories(root / "model_2");
    const std::string floats("\0\0\x80\x3f\0\0\0\x40\0\0\x40\x40", 12);
    for (const char* name : {"model/data/w.bin", "model_2/w.bin", "w.bin"}) write_file(root / name, floats);
  }
  Tensor load(const std::string& initializers) const {
    write_file(folder / "m.onnx", model_bytes("() => (float[2] w) {}", 21, "graph {" + initializers + "}"));
    return onnx::load(folder / "m.onnx")({})[0];
  }
  Tensor load_from(const std::string& location, const std::string& more = "") const {
    return load(external_weights("w", external_entry("location", location) + more));
  }
};

}  // namespace

TEST_CASE("ONNX tensors load from raw and listed elements") {
  CHECK(same(load_tensor_text("data_type: 1 float_data: 1.5"), tensor(1.5)));
  CHECK(same(load_tensor_text("dims: [0, 3] data_type: 11"), zeros({0, 3}, DType::float64)));
  CHECK(same(load_tensor_text("dims: 2 data_type: 9 int32_data: [0, 1]"), tensor<bool>({false, true})));
  CHECK(same(load_tensor_text("dims: 1 data_type: 10 int32_data: 49152"), full({1}, -2, DType::float16)));
  CHECK(same(load_tensor_text("dims: 1 data_type: 16 int32_data: 49152"), full({1}, -2, DType::bfloat16)));
  CHECK(same(load_tensor_text(R"(dims: 2 data_type: 3 raw_data: '\377\002')"), tensor<int>({-1, 2})));
  CHECK(same(load_tensor_text("dims: 1 data_type: 12 uint64_data: 4000000000"), ints({4000000000})));
}

TEST_CASE("ONNX tensors that are damaged or of other dtypes are refused") {
  const auto refuses = [](const std::string& text, const std::string& word) {
    return throws<FileError>([&] { return load_tensor_text(text); }, {"tensor.pb", word});
  };
  CHECK(refuses("", "empty"));
  CHECK(refuses("dims: 2 data_type: 1 float_data: 1", "takes 8 bytes"));
  CHECK(refuses("dims: 1 data_type: 1 raw_data: 'abcde'", "has 5"));
  CHECK(refuses("dims: 1 data_type: 1 raw_data: 'abcd' float_data: 1", "both"));
  CHECK(refuses("dims: 1000000000000 data_type: 1", "has 0"));
  CHECK(refuses("dims: [4294967296, 4294967296] data_type: 1", "overflows"));
  CHECK(refuses("dims: -1 data_type: 1", "negative"));
  CHECK(refuses("dims: [1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1] data_type: 1 float_data: 1", "rank"));
  CHECK(refuses("data_type: 2 int32_data: 256", "256"));
  CHECK(refuses("data_type: 13 uint64_data: 18446744073709551615", "int64"));
  CHECK(refuses("data_type: 8 string_data: 'a'", "string"));
  CHECK(refuses("data_type: 14", "complex64"));
  CHECK(refuses("data_type: 14", "complex64"));
  CHECK(refuses("data_type: 99", "99"));
}

TEST_CASE("a graph that is not whole is refused") {
  CHECK(refuses_nodes("y = Neg(a)\n a = Abs(b)\n b = Add(a, x)", {"cycle", "'a'"}));
  CHECK(refuses_nodes("y = Add(y, x)", {"cycle"}));
  CHECK(refuses_nodes("y = Neg(x)\n a = Abs(b)\n b = Abs(a)", {"cycle"}));
  CHECK(refuses_nodes("y = Neg(ghost)", {"'ghost'"}));
  CHECK(refuses_nodes("h = Neg(x)", {"output 'y'"}));
  CHECK(refuses_nodes("y = Neg(x)\n y = Abs(x)", {"'y'", "twice"}));
  CHECK(refuses_nodes("y = Add(x)", {"Add", "input 1"}));
  CHECK(refuses_nodes("y = Neg(x, x)", {"Neg", "2 inputs"}));
  CHECK(refuses_nodes("y, z = Neg(x)", {"Neg", "2 outputs"}));
  CHECK(refuses_nodes("y = Concat(x)", {"'axis'"}));
  CHECK(refuses_nodes("y = Constant()", {"one value"}));
  CHECK(throws<FileError>([] { return load_bytes("<html>Not Found</html>"); }, {"web page"}));
  CHECK(throws<FileError>([] { return onnx::load("absent.onnx"); }, {"absent.onnx"}));
}

TEST_CASE("attributes, dtypes and opsets that are not handled are refused by name") {
  CHECK(refuses_nodes("y = Relu<slope = 1.0>(x)", {"Relu", "'slope'"}));
  CHECK(refuses_nodes("y = Add<broadcast = 1, axis = 0>(x, x)", {"'axis'"}, 6));
  CHECK(refuses_nodes("y = Softmax<axis = 1.0>(x)", {"'axis'", "FLOAT"}));
  CHECK(refuses_nodes("y = Softmax<axis = 0, axis = 0>(x)", {"'axis'", "twice"}));
  CHECK(refuses_nodes(R"(y = ScatterND<reduction = "mean">(x, x, x))", {"'reduction'", "'mean'"}));
  CHECK(refuses_nodes("y = ReduceSum<axes = [0]>(x)", {"'axes'", "became input 1"}, 13));
  CHECK(refuses_nodes("y = ReduceMean(x, x)", {"input 1", "opset 17"}, 17));
  CHECK(refuses_nodes("y = Clip<min = 0.0>(x)", {"'min'"}, 11));
  CHECK(refuses_nodes("y = MaxPool<kernel_shape = [2], strides = [0]>(x)", {"'strides'"}));
  CHECK(refuses_nodes("y = ConvTranspose<kernel_shape = [1, 1, 1, 1]>(x, x)", {"'kernel_shape'"}));
  CHECK(refuses_nodes(R"(y = Constant<value_string = "a">())", {"'value_string'"}));
  CHECK(refuses_nodes("y = Cast<to = 8>(x)", {"'to'", "string"}));
  CHECK(refuses_nodes("y = Neg(x)", {"opset 30"}, 30));
  CHECK(throws<FileError>([] { return load_graph("(complex64[n] x) => (float[n] x) {}"); },
                          {"'x'", "complex64"}));
}

TEST_CASE("integers that were widened keep the range of their own type") {
  const std::string start = "() => (float[2] y) <int8[2] w = {100, -100}> { moved = Transpose(w)\n";
  CHECK(near(load_graph(start + "y = Cast<to = 1>(moved) }")({})[0], {100, -100}));
  CHECK(near(load_graph(start + "y = Add(moved, moved) }")({})[0], {-56, 56}));
}

TEST_CASE("a model that is cut short is refused, and one with changed bytes never crashes") {
  const std::string whole = model_bytes(R"((float[n, 1, 4] x) => (float[n, 2] y)
    <float[1, 1, 2] w = {1.0, 2.0}, int64[2] shape = {0, -1}, int64[1, 1] at = {-1}, float[1, 2] row = {7.0, 8.0}> {
      a = Conv<pads = [1, 0], strides = [1]>(x, w)
      b = MaxPool<kernel_shape = [2], dilations = [2], ceil_mode = 1>(a)
      c = Reshape(b, shape)
      y = ScatterND<reduction = "mul">(c, at, row)
    })");
  CHECK(near(load_bytes(whole)({ones({1, 1, 4})})[0], {21, 24}));
  // The last field imports a domain that the graph does not use.
  for (std::size_t size = 0; size < whole.size() - 10; ++size)
    REQUIRE(throws<FileError>([&] { return load_bytes(whole.substr(0, size)); }));
  int refused = 0;
  for (std::size_t i = 0; i < 3 * whole.size(); ++i) {
    std::string changed = whole;
    changed[i / 3] = static_cast<char>(changed[i / 3] ^ (1 << (i % 3 * 3)));
    try {
      load_bytes(changed)({ones({1, 1, 4})});
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > std::ssize(whole));
}

TEST_CASE("external data loads from the model's folder") {
  const ExternalSetting setting;
  CHECK(near(setting.load_from("data/w.bin"), {1, 2}));
  CHECK(near(setting.load_from("./data/../data/w.bin",
                               external_entry("offset", "4") + external_entry("length", "8")),
             {2, 3}));
  std::filesystem::create_symlink("data/w.bin", setting.folder / "link");
  CHECK(near(setting.load_from("link"), {1, 2}));
  const std::string at = external_entry("location", "link");
  CHECK(near(setting.load(external_weights("tied", at) + external_weights("w", at)), {1, 2}));
}

TEST_CASE("external data outside the model's folder is refused") {
  const ExternalSetting setting;
  std::filesystem::create_symlink("../w.bin", setting.folder / "file_link");
  std::filesystem::create_directory_symlink("../model_2", setting.folder / "folder_link");
  for (const std::string& location :
       std::vector<std::string>{"../w.bin", "data/../../w.bin", "../model_2/w.bin", "../absent",
                                setting.root / "w.bin", "file_link", "folder_link/w.bin"}) {
    CHECK(throws<FileError>([&] { return setting.load_from(location); }, {"'w'", location, "outside"}));
  }
}

TEST_CASE("external data may lie beside the file that the model links to") {
  namespace fs = std::filesystem;
  const ExternalSetting setting;
  const fs::path snapshot = setting.root / "snapshot";
  fs::create_directory(snapshot);
  fs::create_symlink("../model/m.onnx", snapshot / "linked.onnx");
  const auto load_linked = [&](const std::string& location) {
    const std::string weights = external_weights("w", external_entry("location", location));
    write_file(setting.folder / "m.onnx",
               model_bytes("() => (float[2] w) {}", 21, "graph {" + weights + "}"));
    return onnx::load(snapshot / "linked.onnx")({})[0];
  };
  fs::create_symlink("../model/data/w.bin", snapshot / "blob");
  fs::create_symlink("../model_2/w.bin", snapshot / "elsewhere");
  CHECK(near(load_linked("blob"), {1, 2}));
  CHECK(near(load_linked("data/w.bin"), {1, 2}));
  CHECK(throws<FileError>([&] { return load_linked("elsewhere"); }, {"outside"}));
  CHECK(throws<FileError>([&] { return load_linked("../model/data/w.bin"); }, {"outside"}));
}

TEST_CASE("external data that does not fit is refused") {
  const ExternalSetting setting;
  const auto refuses = [&](const std::string& location, const std::string& more, const std::string& word) {
    return throws<FileError>([&] { return setting.load_from(location, more); }, {word});
  };
  CHECK(refuses("absent.bin", "", "absent.bin"));
  CHECK(refuses("", "", "no location"));
  CHECK(refuses("data", "", "directory"));
  CHECK(refuses("data/w.bin\\000x", "", "NUL"));
  CHECK(refuses("data/w.bin", external_entry("offset", "8"), "cut short"));
  CHECK(refuses("data/w.bin", external_entry("offset", "18446744073709551615"), "cut short"));
  CHECK(refuses("data/w.bin", external_entry("offset", "-4"), "'-4'"));
  CHECK(refuses("data/w.bin", external_entry("length", "12"), "takes 8 bytes"));
  const std::string at = external_entry("location", "data/w.bin");
  CHECK(throws<FileError>([&] { return setting.load(external_weights("w", at, "1000000000000")); },
                          {"cut short"}));
  CHECK(throws<FileError>(
      [&] { return setting.load(external_weights("v", at, "3") + external_weights("w", at)); }, {"overlap"}));
}

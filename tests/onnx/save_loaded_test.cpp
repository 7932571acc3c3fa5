// Saving a model that was loaded, and the memory that both take.
#include <fstream>

#include "model_text.h"
#include "support/checks.h"
#include "support/files.h"

namespace {

std::string stored_tensor(int field, const std::string& text) {
  return proto_field(field, tensor_bytes(text));
}

std::string resaved(const std::string& bytes, const onnx::LoadOptions& options = {}) {
  const ScratchFolder folder;
  onnx::save(folder / "saved.onnx", load_bytes(bytes, options));
  return read_file(folder / "saved.onnx");
}

std::int64_t status_bytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == key) status >> kibibytes;
  }
  return kibibytes * 1024;
}

}  // namespace

TEST_CASE("a loaded model is saved whole") {
  std::string graph =
      proto_field(16, proto_field(1, "a note on the graph")) + proto_field(99, "from the future");
  for (const char* tensor :
       {R"(name: 'i8' dims: 2 data_type: 3 raw_data: '\377\002' doc_string: 'small')",
        R"(name: 'u32' data_type: 12 raw_data: '\1\2\3\377')",
        R"(name: 'half' data_type: 10 raw_data: '\1\74')", R"(name: 'brain' data_type: 16 raw_data: '\1\77')",
        R"(name: 'f8' dims: 2 data_type: 17 raw_data: '\377\200')",
        R"(name: 'i4' dims: 3 data_type: 22 int32_data: [33, 15])",
        R"(name: 'flag' data_type: 9 raw_data: '\1')"})
    graph += stored_tensor(5, tensor);
  const std::string constant =
      proto_field(1, "value") + "\xa0\1\4" + stored_tensor(5, R"(data_type: 1 raw_data: 'abcd')");
  graph += proto_field(
      1, node_bytes("c = Constant()") + proto_field(5, constant) + proto_field(9, proto_field(1, "a note")));
  const std::string functions =
      proto_field(25, function_bytes("F (a) => (b) { b = Elu<alpha: float = @k>(a) }") +
                          proto_field(11, attribute_bytes("k = 2.0"))) +
      proto_field(25, function_bytes("Unused () => (b) { b = Constant<value = float[2] {1.0, 2.0}>() }"));
  const std::string bytes =
      model_bytes(
          "(float[n] x) => (float[n] y) { t = test.F(x) y = test.Twist<body = g () => (w) <float w = {1.0}> "
          "{}>(t) }",
          21, "producer_name: 'me' metadata_props { key: 'labels' value: 'cat, dog' }") +
      proto_field(7, graph) + functions;
  onnx::LoadOptions options;
  options.custom_ops["Twist"] = [](const onnx::Node&, const Tensors& in) { return in; };
  CHECK(model_as_text(resaved(bytes, options)) == model_as_text(bytes));
}

TEST_CASE("a saved model has the present values of its variables, and may replace its own file") {
  const ScratchFolder folder;
  const auto path = folder / "model.onnx";
  write_file(folder / "weights", std::string("\0\0\x80\x3f\x21", 5));
  const std::string outside = "data_location: EXTERNAL external_data { key: 'location' value: 'weights' }";
  const std::string packed =
      "initializer { name: 'k' dims: 2 data_type: 22 external_data { key: 'offset' value: '4' }" + outside +
      "}";
  write_file(path,
             model_bytes(R"((float x, bool c) => (float y, k) {
    y = If(c) <then_branch = t () => (r) <float w = {2.0}> { r = Sum(x, w, b) }, else_branch = e () => (r) <float w = {3.0}> { r = Mul(x, w) }>
  })",
                         21, "graph { initializer { name: 'b' data_type: 1 " + outside + "}" + packed + "}"));
  const onnx::Model model = onnx::load(path);
  for (Variable& variable : model.variables()) variable.assign(variable * 10);
  onnx::save(path, model);
  std::filesystem::remove(folder / "weights");
  const onnx::Model saved = onnx::load(path);
  CHECK(near(saved({tensor(2), tensor<bool>(true)})[0], {32}));
  CHECK(near(saved({tensor(2), tensor<bool>(false)})[0], {60}));
  CHECK(near(saved({tensor(2), tensor<bool>(false)})[1], {1, 2}));

  CHECK(throws<FileError>([&] { onnx::save(folder / "absent/model.onnx", model); }, {"absent/model.onnx"}));
  onnx::save(folder / "again.onnx", model);
  CHECK(read_file(folder / "again.onnx") == read_file(path));
}

TEST_CASE("elements may come in several pieces, or one by one") {
  const auto weights = [](const std::string& elements) {
    const std::string tensor = tensor_bytes("name: 'w' dims: 2 data_type: 1") + elements;
    return load_bytes(model_bytes("() => (w) {}") + proto_field(7, proto_field(5, tensor)))({})[0];
  };
  const std::string one("\0\0\x80\x3f", 4), two("\0\0\0\x40", 4);
  CHECK(near(weights(proto_field(4, one) + proto_field(4, two)), {1, 2}));
  CHECK(near(weights('\x25' + one + '\x25' + two), {1, 2}));
  CHECK(near(weights(proto_field(9, one) + proto_field(9, two + one)), {2, 1}));
  CHECK(throws<FileError>([&] { return weights(proto_field(7, "\x80")); }, {"'w'", "damaged"}));
}

TEST_CASE("loading and saving hold the weights once") {
  constexpr std::int64_t bytes = 40 << 20;
  const ScratchFolder folder;
  const bool is_constant = GENERATE(false, true);
  {
    const std::string tensor = tensor_bytes("name: 'w' data_type: 1 dims: " + std::to_string(bytes / 4)) +
                               proto_field(9, std::string(bytes, '\0'));
    const std::string constant = proto_field(1, "value") + "\xa0\1\4" + proto_field(5, tensor);
    write_file(folder / "model.onnx",
               model_bytes("() => (w) {}") +
                   proto_field(7, is_constant ? proto_field(1, node_bytes("w = Constant()") +
                                                                   proto_field(5, constant))
                                              : proto_field(5, tensor)));
  }
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) {
    WARN("this system cannot reset the peak of resident memory");
    return;
  }
  const std::int64_t before = status_bytes("VmHWM:");
  const onnx::Model model = onnx::load(folder / "model.onnx");
  onnx::save(folder / "model.onnx", model);
  CHECK(status_bytes("VmHWM:") - before < bytes * 3 / 2);

  const std::size_t held = memory_stats().live_bytes;
  for (Variable& variable : model.variables()) variable.assign(variable + 1);
  CHECK(memory_stats().live_bytes == held);
}

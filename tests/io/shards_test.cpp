#include "io/samples.h"

namespace {

struct ShardedModel {
  ScratchFolder folder;

  ShardedModel() {
    save(folder / "one.safetensors", {{"a", tensor({1})}, {"b", tensor({-2})}, {"unlisted", tensor({3})}});
    save(folder / "two.safetensors", {{"b", tensor({2})}});
  }
  NamedTensors load_index(const std::string& json) const {
    write_file(folder / "model.safetensors.index.json", json);
    return load(folder / "model.safetensors.index.json");
  }
  Verdict refuses_map(const std::string& map, const std::string& cause) const {
    return throws<FileError>([&] { return load_index(R"({"weight_map": )" + map + "}"); },
                             {"index.json", cause});
  }
};

}  // namespace

TEST_CASE("a model in shards loads from its index") {
  const ShardedModel model;
  const NamedTensors expected = {{"a", tensor({1})}, {"b", tensor({2})}, {"unlisted", tensor({3})}};
  const std::string map = R"("weight_map": {"a": "one.safetensors", "b": "link"})";
  const std::string metadata = R"("metadata": {"total_size": 12, "weight_map": [{"a": null}]})";
  std::filesystem::create_symlink("two.safetensors", model.folder / "link");
  CHECK(same_entries(model.load_index("{" + metadata + ", " + map + "}"), expected));
  CHECK(same_entries(model.load_index("\xef\xbb\xbf\r\n{\r\n" + map + ", " + metadata + "}\r\n"), expected));
  CHECK(same_entries(model.load_index(R"({"more":{}, )" + map + "}"), expected));
}

TEST_CASE("an index that does not fit its shards is refused") {
  const ShardedModel model;
  CHECK(model.refuses_map(R"({"a": "three.safetensors"})", "shard 'three.safetensors': No such file"));
  CHECK(model.refuses_map(R"({"a": "two.safetensors"})", "lacks the tensor 'a'"));
  CHECK(model.refuses_map(R"({"a": "one.safetensors", "a": "two.safetensors"})", "'a' twice"));
  CHECK(model.refuses_map(R"({"a": "one.safetensors", "b": "./one.safetensors"})", "'unlisted' too"));
  CHECK(model.refuses_map(R"({"a": "model.safetensors.index.json"})", "not a safetensors"));
  for (const char* outside : {"../one.safetensors", "/one.safetensors"})
    CHECK(model.refuses_map(R"({"a": ")" + std::string(outside) + "\"}", "outside"));
  for (const char* map :
       {"[]", "null", R"("one.safetensors")", R"({"a": 1})", R"({"a": {}})", R"({"a": ["x"]})"})
    CHECK(model.refuses_map(map, "not an object of file names"));
  CHECK(model.refuses_map("{", "not valid JSON"));
  CHECK(model.refuses_map(R"({}, "size": 1e999)", "not valid JSON"));
  CHECK(model.refuses_map(R"({}, "deep": )" + std::string(100'000, '['), "nested deeper"));
  CHECK(refuses(load, R"({"model_type": "bert"})", "no weight_map"));
  CHECK(refuses(load, "```json\n{}", "starts with '```json"));
}

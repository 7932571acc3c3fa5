// What save() and load() do in either format.
#include <sys/stat.h>

#include "io/samples.h"

TEST_CASE("tensors of every type, layout and name round-trip") {
  const ScratchFolder folder;
  const auto path = folder / GENERATE("out.safetensors", "out.npz", "OUT.SafeTensors", "OUT.NPZ");
  NamedTensors tensors = every_numpy_type();
  tensors["a \"quoted\"\\name\n"] = transpose(counting_matrix());
  tensors["../\xf0\x9f\x99\x82/"] = flip(counting_matrix(DType::boolean), 1);
  tensors["x.npy"] = broadcast_to(tensor({1, 2}), {3, 2});
  tensors[""] = tensor({infinity, not_a_number});
  tensors["row"] = counting_matrix()[1];
  save(path, tensors);
  CHECK(same_entries(load(path), tensors));

  const std::string first = read_file(path);
  save(path, load(path));
  CHECK(read_file(path) == first);
  CHECK(same_entries(load_bytes(load, first), tensors));
  save(path, {});
  CHECK(load(path).empty());
}

TEST_CASE("saving records nothing on a tape, and copies no dense tensor") {
  const ScratchFolder folder;
  const Tensor x = Rng(1).normal({100, 100});
  GradientTape tape;
  tape.watch(x);
  CHECK(extra_bytes([&] { save(folder / "out.safetensors", {{"x", x}}); }) == 0);
  CHECK(tape.recorded_ops() == 0);
  CHECK(extra_bytes([&] { load(folder / "out.safetensors"); }) == 40'000);
}

TEST_CASE("what a format cannot hold is refused, and no file is left") {
  const ScratchFolder folder;
  const auto saving = [&](const char* file, const std::string& name, const Tensor& tensor = ones({1})) {
    return [=, &folder] { save(folder / file, {{"fine", ones({1})}, {name, tensor}}); };
  };
  const Tensor brain_floats = ones({1}, DType::bfloat16);
  CHECK(throws<FileError>(saving("out.npz", "w", brain_floats), {"out.npz", "'w'", "bfloat16"}));
  CHECK(throws<FileError>([&] { save_npy(folder / "out.npy", brain_floats); }, {"out.npy", "bfloat16"}));
  CHECK(throws<FileError>(saving("out.bin", "w"), {"out.bin", ".safetensors or .npz"}));
  CHECK(throws<FileError>(saving("out.safetensors", "__metadata__"), {"__metadata__"}));
  CHECK(throws<FileError>(saving("out.npz", std::string(70'000, 'w')), {"limit of 65535"}));
  CHECK(throws<FileError>(saving("out.npz", "w" + encoded(0, 1)), {"'w\\x00'", "NUL"}));
  for (const char* file : {"out.safetensors", "out.npz"}) {
    for (const char* name : {"\xff", "\xc3", "\xc0\x80", "\xed\xa0\x80", "\xf4\x90\x80\x80", "\x80"})
      CHECK(throws<FileError>(saving(file, name), {file, "not UTF-8"}));
    CHECK(throws<InvalidArgument>(saving(file, "w", Tensor()), {file, "'w' is undefined"}));
  }
  CHECK(throws<InvalidArgument>([&] { save_npy(folder / "out.npy", Tensor()); }, {"out.npy", "undefined"}));
  CHECK(std::filesystem::is_empty(folder.path()));
}

TEST_CASE("a foreign file is told for what it is") {
  CHECK(refuses(load, "", "empty"));
  CHECK(refuses(load, "<!DOCTYPE html><title>404</title>", "web page"));
  CHECK(refuses(load, "version https://git-lfs.github.com/spec/v1\n", "Git LFS"));
  CHECK(refuses(load, "\x80\4\x95 and so on", "pickle"));
  CHECK(refuses(load, "\x80\2\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20", "safetensors.torch.save_file"));
  CHECK(refuses(load_npy, "PK\3\4" + encoded(0x08080000, 8), "PyTorch pickle (.pt)"));
  CHECK(refuses(load, "1,2,3\n", "starts with '1,2,3\\x0a'"));
  CHECK(refuses(load, read_file(fixture("npy/plain.npy")), "load_npy()"));
  CHECK(refuses(load_npy, read_file(fixture("npz/stored.npz")), "load()"));
}

TEST_CASE("only regular files are read or replaced") {
  const ScratchFolder folder;
  std::filesystem::create_directory(folder / "folder.npz");
  REQUIRE(mkfifo((folder / "pipe.npz").c_str(), 0600) == 0);
  std::filesystem::create_symlink("loop.npz", folder / "loop.npz");
  const std::vector<std::pair<std::string, std::string>> cases = {{"folder.npz", "is a directory"},
                                                                  {"pipe.npz", "not a regular file"},
                                                                  {"loop.npz", "symbolic links"},
                                                                  {"absent/out.npz", "No such file"},
                                                                  {"a" + encoded(0, 1) + ".npz", "NUL"}};
  for (const auto& [name, cause] : cases) {
    const auto path = folder / name;
    CHECK(throws<FileError>([&] { save(path, {}); }, {path.c_str(), cause}));
    CHECK(throws<FileError>([&] { return load(path); }, {path.c_str(), cause}));
    CHECK(throws<FileError>([&] { return load_npy(path); }, {path.c_str(), cause}));
    CHECK(throws<FileError>([&] { return load_idx(path); }, {path.c_str(), cause}));
  }
  CHECK(throws<FileError>([] { save_npy("", ones({1})); }, {"No such file"}));
}

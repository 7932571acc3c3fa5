// Files made byte by byte, and what loading them should give.
#pragma once

#include <tape/io.h>

#include <cstdint>
#include <string>
#include <vector>

#include "support/checks.h"
#include "support/files.h"

namespace tape::testing {

inline std::filesystem::path fixture(const std::string& name) { return source_path("tests/fixtures") / name; }

inline Tensor counting_matrix(DType dtype = DType::float32) {
  return cast(reshape(arange(0, 6), {2, 3}), dtype);
}

inline std::string encoded(std::uint64_t value, int bytes) {
  std::string little_endian;
  for (int i = 0; i < bytes; ++i) little_endian += static_cast<char>(value >> (8 * i));
  return little_endian;
}

inline std::string npy_bytes(const std::string& header, const std::string& data = "") {
  return "\x93NUMPY" + encoded(1, 2) + encoded(header.size(), 2) + header + data;
}

inline std::string npy_header(const std::string& type, const std::string& shape) {
  return "{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }\n";
}

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  REQUIRE(text.find(from) != std::string::npos);
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

template <class Load>
auto load_bytes(Load load_file, const std::string& bytes) {
  const ScratchFolder folder;
  write_file(folder / "sample", bytes);
  return load_file(folder / "sample");
}

// A FileError with the file's name and `cause`, and no large tensor made on the way.
template <class Load>
Verdict refuses(Load load_file, const std::string& bytes, const std::string& cause) {
  Verdict verdict;
  const std::size_t allocated = extra_bytes(
      [&] { verdict = throws<FileError>([&] { return load_bytes(load_file, bytes); }, {"sample", cause}); });
  return allocated > 100'000 ? Verdict{"allocated " + std::to_string(allocated) + " bytes"} : verdict;
}

template <class Load>
Verdict refuses_every_prefix(Load load_file, const std::string& bytes) {
  for (std::size_t length = 0; length < bytes.size(); ++length) {
    const Verdict verdict = refuses(load_file, bytes.substr(0, length), "");
    if (!verdict) return {"the first " + std::to_string(length) + " bytes: " + verdict.complaint};
  }
  return {};
}

inline Verdict same_entries(const NamedTensors& actual, const NamedTensors& expected) {
  if (actual.size() != expected.size()) return {"there are " + std::to_string(actual.size()) + " entries"};
  for (const auto& [name, tensor] : expected) {
    const Verdict verdict = actual.contains(name) ? same(actual.at(name), tensor) : Verdict{"missing"};
    if (!verdict) return {name + ": " + verdict.complaint};
  }
  return {};
}

// What the fixtures with every NumPy type hold.
inline NamedTensors every_numpy_type() {
  NamedTensors tensors = {{"bool", counting_matrix(DType::boolean)},
                          {"uint8", counting_matrix(DType::uint8)},
                          {"float16", counting_matrix(DType::float16)},
                          {"float32", counting_matrix()},
                          {"float64", counting_matrix(DType::float64)},
                          {"scalar", tensor<double>(0.1)},
                          {"größe/empty", zeros({0, 4})}};
  for (const char* name : {"int8", "int16", "uint16", "int32"}) tensors[name] = counting_matrix(DType::int32);
  for (const char* name : {"uint32", "int64", "uint64"}) tensors[name] = counting_matrix(DType::int64);
  return tensors;
}

}  // namespace tape::testing

// What every format refuses, and how it says so.
#pragma once

#include <cstdint>
#include <filesystem>
#include <new>
#include <string>
#include <string_view>

#include "tape/core/fail.h"

namespace tape::detail::io {

inline constexpr std::uint64_t max_tensors = 1'000'000;
inline constexpr const char* pytorch_file =
    "a PyTorch pickle (.pt), which only Python can read. Convert its weights with "
    "safetensors.torch.save_file(torch.load(path), 'model.safetensors'), or the model with torch.onnx.export";

// Gives the cause alone. The callers further up say in which tensor and which file.
template <class... Args>
[[noreturn]] void refuse(Message<Args...> cause, const Args&... args) {
  throw FileError(fmt::format(cause, printable(args)...));
}
[[noreturn]] void refuse_with_errno();

// Text from a file, made fit for a message: quoted, escaped and of bounded length.
std::string excerpt(std::string_view text);
void check_tensor_count(std::uint64_t count);
void check_utf8_name(std::string_view name);
// Says what a file with these first bytes is instead of `wanted`, where that can be told.
[[noreturn]] void refuse_foreign(std::string_view start, std::string_view wanted);

template <class Action>
auto about_tensor(std::string_view name, Action action) try {
  return action();
} catch (const FileError& error) {
  refuse("tensor {}: {}", excerpt(name), error.what());
}

template <class Exception>
[[noreturn]] void fail_on_file(const char* verb, const std::filesystem::path& path, std::string_view cause) {
  // c_str(), because a NUL in the path would end the message before the cause.
  fail<Exception>("cannot {} '{}': {}", verb, path.c_str(), cause);
}

template <class Action>
auto about_file(const char* verb, const std::filesystem::path& path, Action action) try {
  if (path.native().find('\0') != std::string::npos) refuse("its path has a NUL character");
  return action();
} catch (const FileError& error) {
  fail_on_file<FileError>(verb, path, error.what());
} catch (const InvalidArgument& error) {
  fail_on_file<InvalidArgument>(verb, path, error.what());
} catch (const OutOfMemory& error) {
  fail_on_file<OutOfMemory>(verb, path, error.what());
} catch (const std::bad_alloc&) {
  fail_on_file<OutOfMemory>(verb, path, "out of memory");
}

}  // namespace tape::detail::io

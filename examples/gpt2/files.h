// Whole files. Every error is a tape::FileError with the file's name and the cause.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace gpt2 {

[[noreturn]] void refuse_file(const std::filesystem::path& path, std::string_view cause);

std::string read_bytes(const std::filesystem::path& path);
// UTF-8, given back without its byte order mark and with LF for every line end.
std::string read_text(const std::filesystem::path& path);

// Replaces the file in one step, so that a killed run leaves the old one whole.
void write_bytes(const std::filesystem::path& path, std::string_view bytes);
// Finds a path that cannot be written before any time is spent on its contents.
void check_writable(const std::filesystem::path& path);

}  // namespace gpt2

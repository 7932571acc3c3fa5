// The parts that zlib does.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "tape/io/input.h"

namespace tape::detail::io {

enum class Framing : std::uint8_t { raw_deflate, gzip };

std::unique_ptr<ByteStream> inflated(const FileRange& compressed, Framing framing);

// The CRC-32 of zip and gzip. It starts from 0.
std::uint32_t extend_crc(std::uint32_t crc, std::string_view bytes);

}  // namespace tape::detail::io

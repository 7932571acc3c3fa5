// A model in several files, with an index: {"weight_map": {"name of a tensor": "name of a file"}}.
#pragma once

#include "tape/api/tensor.h"
#include "tape/io/input.h"

namespace tape::detail::io {

bool looks_like_shard_index(std::string_view start);
NamedTensors read_shards(const InputFile& index, const std::filesystem::path& folder,
                         NamedTensors (*read_shard)(const InputFile&));

}  // namespace tape::detail::io

// The file beside a model that holds its external data. Each save takes a name that is free, because two
// files cannot be replaced in one step: the model's own rename then switches to the new data.
#pragma once

#include <filesystem>
#include <vector>

namespace tape::detail::exporter {

// Makes an empty file, so that nobody else takes its name: "m.onnx.data", or else "m.onnx.1.data" and so on.
std::filesystem::path reserve_data_file(const std::filesystem::path& model);
// The files with such names that the model at this path refers to. Others may belong to a renamed model.
std::vector<std::filesystem::path> data_files_of(const std::filesystem::path& model);

}  // namespace tape::detail::exporter

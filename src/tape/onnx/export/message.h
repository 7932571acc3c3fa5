// From a graph to protobuf's messages, and so to the file.
#pragma once

#include <filesystem>

#include "tape/onnx/export/every_batch.h"

namespace tape::detail::exporter {

struct Signature {
  struct Input {
    std::string name;
    TensorSpec example;
    std::optional<std::size_t> group;  // if axis 0 may vary
  };
  std::vector<Input> inputs;
  std::vector<std::string> output_names;
};

void write_graph_file(const std::filesystem::path& path, const BatchedGraph& graph,
                      const Signature& signature);

}  // namespace tape::detail::exporter

// Writes a model's file straight from the tensors, which are never copied into the message.
#pragma once

#include <onnx/onnx_pb.h>

#include <filesystem>
#include <unordered_map>

#include "tape/api/tensor.h"

namespace tape::detail::exporter {

// The elements of those of a model's tensors that have dims and a data_type but no data: initialisers and
// attributes, in any graph or function. Integers are narrowed to the data_type.
using TensorValues = std::unordered_map<const ::onnx::TensorProto*, Tensor>;

// Replaces `path` in one step. A model past most_model_bytes keeps its large tensors in a new file beside it,
// so the old model is whole until then. `model` is left as it was, unless this throws. The caller names the
// file, with io::about_file().
void write_model_file(const std::filesystem::path& path, ::onnx::ModelProto& model,
                      const TensorValues& values);

}  // namespace tape::detail::exporter

// Reads the elements of a file's tensors, from wherever each has them.
#pragma once

#include "tape/onnx/import/external_data.h"
#include "tape/onnx/import/outline.h"

namespace tape::detail::importer {

class TensorReader {
 public:
  // It parses the file's outline into `message`, and refuses the file as not `wanted` unless that `is_whole`.
  TensorReader(const std::filesystem::path& path, google::protobuf::Message& message, const char* wanted,
               const std::function<bool()>& is_whole);

  // The message then has no elements, unless they are of a coded type, whose few bits a save needs.
  Tensor take(proto::TensorProto& tensor);
  // Puts the elements into the message, as the file has them, unless they were taken.
  void restore(proto::TensorProto& tensor);

 private:
  Tensor read_external(proto::TensorProto& tensor, const io::StoredArray& array);

  io::InputFile file_;
  TensorPlaces places_;
  ExternalData external_;
};

}  // namespace tape::detail::importer

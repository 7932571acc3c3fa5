// A file's message without the elements of its tensors. They stay on the disk until each is read into its
// place, so that a model is never in memory twice.
#pragma once

#include <onnx/onnx_pb.h>

#include <unordered_map>

#include "tape/onnx/import/graph.h"

namespace tape::detail::importer {

namespace proto = ::onnx;

struct Source::Outline {
  proto::ModelProto model;
};

struct FileSpan {
  std::uint64_t offset = 0, bytes = 0;
};

struct TensorPlace {
  FileSpan message;
  int field = 0;  // that has the elements, if they are in one piece
  FileSpan elements{};
};
// Of the tensors that had elements.
using TensorPlaces = std::unordered_map<const proto::TensorProto*, TensorPlace>;

// False if the file is not such a message.
bool parse_outline(const io::InputFile& file, google::protobuf::Message& message, TensorPlaces& places);

// At any depth, and in the same order for a copy.
std::vector<proto::TensorProto*> tensors_within(google::protobuf::Message& message);
// The values of a string or message field that the installed ONNX may be too old to know.
std::vector<std::string> newer_field(const google::protobuf::Message& message, int number);

}  // namespace tape::detail::importer

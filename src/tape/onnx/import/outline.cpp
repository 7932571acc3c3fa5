#include "tape/onnx/import/outline.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/unknown_field_set.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <array>
#include <climits>

#include "tape/io/diagnostics.h"

namespace tape::detail::importer {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

constexpr std::array element_fields = {
    proto::TensorProto::kFloatDataFieldNumber,  proto::TensorProto::kInt32DataFieldNumber,
    proto::TensorProto::kInt64DataFieldNumber,  proto::TensorProto::kRawDataFieldNumber,
    proto::TensorProto::kDoubleDataFieldNumber, proto::TensorProto::kUint64DataFieldNumber};

class SkippingFileStream final : public pb::io::CopyingInputStream {
 public:
  explicit SkippingFileStream(const io::InputFile& file) : file_(file) {}

  int Read(void* to, int bytes) override {
    const std::uint64_t start = offset_;
    const int count = Skip(bytes);
    file_.read_at(start, to, count);
    return count;
  }
  int Skip(int bytes) override {
    const std::uint64_t count = std::min<std::uint64_t>(bytes, file_.size() - offset_);
    offset_ += count;
    return static_cast<int>(count);
  }

 private:
  const io::InputFile& file_;
  std::uint64_t offset_ = 0;
};

// The part of `message` that a field adds to, if initialisers or attributes may be in it.
pb::Message* part_with_tensors(pb::Message& message, int number) {
  const pb::FieldDescriptor* field = message.GetDescriptor()->FindFieldByNumber(number);
  const pb::Descriptor* type = field != nullptr ? field->message_type() : nullptr;
  const bool leads_to_tensors =
      type == proto::GraphProto::descriptor() || type == proto::FunctionProto::descriptor() ||
      type == proto::NodeProto::descriptor() || type == proto::TensorProto::descriptor() ||
      (type == proto::AttributeProto::descriptor() &&
       message.GetDescriptor() == proto::NodeProto::descriptor());
  if (!leads_to_tensors) return nullptr;
  const pb::Reflection& reflection = *message.GetReflection();
  return field->is_repeated() ? reflection.AddMessage(&message, field)
                              : reflection.MutableMessage(&message, field);
}

// It follows the way to the tensors itself, and leaves all other fields to protobuf.
class OutlineParser {
 public:
  OutlineParser(const io::InputFile& file, TensorPlaces& places) : stream_(file), places_(places) {}

  // `graphs` are around the message.
  bool parse(pb::Message& message, int bytes, int graphs) {
    if (message.GetDescriptor() == proto::GraphProto::descriptor()) check_subgraph_depth(graphs++);
    if (message.GetDescriptor() == proto::FunctionProto::descriptor()) ++graphs;
    const FileSpan span = next(bytes);
    const auto limit = input_.PushLimit(bytes);
    std::string others;
    {
      pb::io::StringOutputStream sink(&others);
      pb::io::CodedOutputStream copy(&sink);
      while (static_cast<std::uint64_t>(input_.CurrentPosition()) < span.offset + span.bytes) {
        if (!parse_field(message, span, graphs, copy)) return false;
      }
    }
    input_.PopLimit(limit);
    return message.MergeFromString(others);
  }

 private:
  FileSpan next(int bytes) const {
    return {static_cast<std::uint64_t>(input_.CurrentPosition()), static_cast<std::uint64_t>(bytes)};
  }

  bool read_length(int& bytes, const FileSpan& within) {
    return input_.ReadVarintSizeAsInt(&bytes) && bytes >= 0 &&
           next(bytes).offset + bytes <= within.offset + within.bytes;
  }

  bool parse_field(pb::Message& message, const FileSpan& span, int graphs, pb::io::CodedOutputStream& copy) {
    const std::uint32_t tag = input_.ReadTag();
    const int number = Wire::GetTagFieldNumber(tag);
    const bool has_length = Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED;
    int bytes = 0;
    if (message.GetDescriptor() == proto::TensorProto::descriptor() &&
        std::ranges::count(element_fields, number) != 0) {
      const auto [entry, is_first] = places_.try_emplace(static_cast<proto::TensorProto*>(&message));
      if (has_length && !read_length(bytes, span)) return false;
      entry->second = {span, is_first && has_length ? number : 0, next(bytes)};
      return has_length ? input_.Skip(bytes) : Wire::SkipField(&input_, tag);
    }
    if (pb::Message* part = has_length ? part_with_tensors(message, number) : nullptr)
      return read_length(bytes, span) && parse(*part, bytes, graphs);
    return Wire::SkipField(&input_, tag, &copy);
  }

  SkippingFileStream stream_;
  pb::io::CopyingInputStreamAdaptor buffered_{&stream_};
  pb::io::CodedInputStream input_{&buffered_};
  TensorPlaces& places_;
};

void list_tensors(pb::Message& message, std::vector<proto::TensorProto*>& tensors) {
  if (message.GetDescriptor() == proto::TensorProto::descriptor())
    return tensors.push_back(static_cast<proto::TensorProto*>(&message));
  const pb::Reflection& reflection = *message.GetReflection();
  std::vector<const pb::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const pb::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr || field->message_type() == proto::ValueInfoProto::descriptor())
      continue;
    if (!field->is_repeated()) list_tensors(*reflection.MutableMessage(&message, field), tensors);
    for (int i = 0; field->is_repeated() && i < reflection.FieldSize(message, field); ++i)
      list_tensors(*reflection.MutableRepeatedMessage(&message, field, i), tensors);
  }
}

}  // namespace

bool parse_outline(const io::InputFile& file, pb::Message& message, TensorPlaces& places) {
  if (file.size() >= INT_MAX) io::refuse("it is above protobuf's limit of 2 GiB; save it with external data");
  return OutlineParser(file, places).parse(message, static_cast<int>(file.size()), 0);
}

std::vector<proto::TensorProto*> tensors_within(pb::Message& message) {
  std::vector<proto::TensorProto*> tensors;
  list_tensors(message, tensors);
  return tensors;
}

std::vector<std::string> newer_field(const pb::Message& message, int number) {
  pb::UnknownFieldSet fields;
  if (!fields.ParseFromString(message.SerializeAsString())) io::refuse("it is damaged");
  std::vector<std::string> values;
  for (int i = 0; i < fields.field_count(); ++i) {
    const pb::UnknownField& field = fields.field(i);
    if (field.number() == number && field.type() == pb::UnknownField::TYPE_LENGTH_DELIMITED)
      values.emplace_back(field.length_delimited());
  }
  return values;
}

}  // namespace tape::detail::importer

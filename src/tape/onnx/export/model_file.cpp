#include "tape/onnx/export/model_file.h"

#include <google/protobuf/io/coded_stream.h>

#include <climits>

#include "tape/core/dtype.h"
#include "tape/io/diagnostics.h"
#include "tape/io/elements.h"
#include "tape/io/output_file.h"
#include "tape/onnx/export/data_file.h"
#include "tape/onnx/export/limits.h"
#include "tape/onnx/import/data_types.h"

namespace tape::detail::exporter {

// Protobuf stops at 2 GiB, and its parsers a little before.
constinit std::uint64_t most_model_bytes = INT_MAX - (1 << 20);

namespace {

namespace proto = ::onnx;

// Runtimes need shapes and the like in the model itself.
constexpr std::uint64_t least_external_bytes = 1024;

// A tensor's raw_data.
struct RawData {
  Tensor value;
  std::size_t element_bytes;

  std::uint64_t size() const { return value.size() * element_bytes; }

  void write_to(io::OutputFile& file) const {
    const io::ElementBytes elements(value);
    const std::size_t held_bytes = size_of(value.dtype());
    if (held_bytes == element_bytes) return file.write(elements.bytes());
    std::string narrow;
    narrow.reserve(size());
    for (std::size_t at = 0; at < elements.bytes().size(); at += held_bytes)
      narrow += elements.bytes().substr(at, element_bytes);
    file.write(narrow);
  }
};

// Bytes of a file, among which tensors stand for their elements.
class Pieces {
 public:
  std::uint64_t size() const { return size_; }

  void add(std::string_view bytes) {
    if (pieces_.empty() || pieces_.back().then.value.defined()) pieces_.emplace_back();
    pieces_.back().bytes += bytes;
    size_ += bytes.size();
  }
  void add(const RawData& data) {
    add("");
    pieces_.back().then = data;
    size_ += data.size();
  }
  void add_field_header(int field, std::uint64_t length) {
    constexpr std::uint64_t length_delimited = 2;
    add_varint(static_cast<std::uint64_t>(field) << 3 | length_delimited);
    add_varint(length);
  }
  void add_field(int field, const Pieces& message) {
    add_field_header(field, message.size());
    for (const Piece& piece : message.pieces_) {
      add(piece.bytes);
      if (piece.then.value.defined()) add(piece.then);
    }
  }

  void write_to(io::OutputFile& file) const {
    for (const Piece& piece : pieces_) {
      file.write(piece.bytes);
      if (piece.then.value.defined()) piece.then.write_to(file);
    }
  }

 private:
  struct Piece {
    std::string bytes;
    RawData then;
  };

  void add_varint(std::uint64_t value) {
    std::uint8_t bytes[10];
    const std::uint8_t* end = google::protobuf::io::CodedOutputStream::WriteVarint64ToArray(value, bytes);
    add({reinterpret_cast<const char*>(bytes), static_cast<std::size_t>(end - bytes)});
  }

  std::vector<Piece> pieces_;
  std::uint64_t size_ = 0;
};

// Fields may come in any order. So those that can hold tensors are taken out of a message while protobuf
// serialises the rest, and follow it. The message is left as it was.
class ModelEncoder {
 public:
  // With no `location`, nothing is external.
  ModelEncoder(const TensorValues& values, std::string location)
      : values_(values), location_(std::move(location)) {}

  const Pieces& external_data() const { return external_; }

  Pieces encode(proto::ModelProto& model) {
    std::unique_ptr<proto::GraphProto> graph(model.release_graph());
    Pieces pieces = with_list(model.mutable_functions(), model.kFunctionsFieldNumber, own_fields(model));
    pieces.add_field(model.kGraphFieldNumber, encode(*graph));
    model.set_allocated_graph(graph.release());
    return pieces;
  }

 private:
  static std::function<Pieces()> own_fields(const google::protobuf::MessageLite& message) {
    return [&message] {
      if (message.ByteSizeLong() > INT_MAX) io::refuse("a part of it is above protobuf's limit of 2 GiB");
      Pieces pieces;
      pieces.add(message.SerializeAsString());
      return pieces;
    };
  }

  template <class List>
  Pieces with_list(List* list, int field, const std::function<Pieces()>& encode_rest) {
    List taken;
    taken.Swap(list);
    Pieces pieces = encode_rest();
    taken.Swap(list);
    for (auto& item : *list) pieces.add_field(field, encode(item));
    return pieces;
  }

  Pieces encode(proto::FunctionProto& function) {
    return with_list(function.mutable_node(), function.kNodeFieldNumber, own_fields(function));
  }

  Pieces encode(proto::GraphProto& graph) {
    return with_list(graph.mutable_initializer(), graph.kInitializerFieldNumber, [&] {
      return with_list(graph.mutable_node(), graph.kNodeFieldNumber, own_fields(graph));
    });
  }

  Pieces encode(proto::NodeProto& node) {
    return with_list(node.mutable_attribute(), node.kAttributeFieldNumber, own_fields(node));
  }

  Pieces encode(proto::AttributeProto& attribute) {
    std::unique_ptr<proto::TensorProto> tensor(attribute.release_t());
    std::unique_ptr<proto::GraphProto> graph(attribute.release_g());
    Pieces pieces = with_list(attribute.mutable_graphs(), attribute.kGraphsFieldNumber, [&] {
      return with_list(attribute.mutable_tensors(), attribute.kTensorsFieldNumber, own_fields(attribute));
    });
    if (tensor != nullptr) pieces.add_field(attribute.kTFieldNumber, encode(*tensor));
    if (graph != nullptr) pieces.add_field(attribute.kGFieldNumber, encode(*graph));
    attribute.set_allocated_t(tensor.release());
    attribute.set_allocated_g(graph.release());
    return pieces;
  }

  Pieces encode(const proto::TensorProto& tensor) {
    const auto value = values_.find(&tensor);
    if (value == values_.end()) return own_fields(tensor)();
    const io::StoredType& type = importer::loadable_type(tensor.data_type());
    if (type.dtype != value->second.dtype() || (type.widen != nullptr && is_float(type.dtype)))
      io::refuse("the tensor {} cannot be written in its type", io::excerpt(tensor.name()));
    const RawData data{value->second, type.bytes};
    if (!location_.empty() && data.size() >= least_external_bytes) {
      const proto::TensorProto reference = moved_outside(tensor, data);
      return own_fields(reference)();
    }
    Pieces pieces = own_fields(tensor)();
    pieces.add_field_header(tensor.kRawDataFieldNumber, data.size());
    pieces.add(data);
    return pieces;
  }

  proto::TensorProto moved_outside(proto::TensorProto tensor, const RawData& data) {
    // Runtimes map large tensors into memory, which Windows does at multiples of 64 KiB.
    const std::uint64_t alignment = data.size() >= 1 << 20 ? 1 << 16 : 64;
    external_.add(std::string(-external_.size() % alignment, '\0'));
    tensor.set_data_location(proto::TensorProto::EXTERNAL);
    for (const auto& [key, text] :
         {std::pair("location", location_), std::pair("offset", std::to_string(external_.size())),
          std::pair("length", std::to_string(data.size()))}) {
      proto::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(text);
    }
    external_.add(data);
    return tensor;
  }

  const TensorValues& values_;
  std::string location_;
  Pieces external_;
};

void write_with_data_file(const std::filesystem::path& path, io::OutputFile& file, proto::ModelProto& model,
                          const TensorValues& values) {
  const std::filesystem::path data_path = reserve_data_file(path);
  std::error_code ignored;
  try {
    ModelEncoder encoder(values, data_path.filename());
    const Pieces pieces = encoder.encode(model);
    if (pieces.size() > INT_MAX) io::refuse("even with external data it is above protobuf's limit of 2 GiB");
    io::OutputFile data_file(data_path);
    encoder.external_data().write_to(data_file);
    pieces.write_to(file);
    data_file.commit();
    file.commit();
    if (data_file.size() == 0) std::filesystem::remove(data_path, ignored);
  } catch (...) {
    // A commit can fail after its rename.
    if (std::ranges::count(data_files_of(path), data_path) == 0) std::filesystem::remove(data_path, ignored);
    throw;
  }
}

}  // namespace

void write_model_file(const std::filesystem::path& path, proto::ModelProto& model,
                      const TensorValues& values) {
  io::OutputFile file(path);
  const std::vector<std::filesystem::path> old_data = data_files_of(path);
  if (const Pieces whole = ModelEncoder(values, "").encode(model); whole.size() <= most_model_bytes) {
    whole.write_to(file);
    file.commit();
  } else {
    write_with_data_file(path, file, model, values);
  }
  std::error_code ignored;
  for (const std::filesystem::path& stale : old_data) std::filesystem::remove(stale, ignored);
}

}  // namespace tape::detail::exporter

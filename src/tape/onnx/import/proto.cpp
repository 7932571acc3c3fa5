// From protobuf's messages to a Graph.
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <set>

#include "tape/core/layout.h"
#include "tape/io/diagnostics.h"
#include "tape/onnx/import/external_data.h"
#include "tape/onnx/import/graph.h"

namespace tape::detail::importer {
namespace {

namespace proto = ::onnx;
using io::excerpt;
using io::refuse;

class MemoryStream final : public io::ByteStream {
 public:
  explicit MemoryStream(std::string_view bytes) : bytes_(bytes) {}

  std::size_t read_some(void* to, std::size_t bytes) override {
    bytes = bytes_.copy(static_cast<char*>(to), bytes);
    bytes_.remove_prefix(bytes);
    return bytes;
  }
  void require(std::uint64_t bytes) override { io::require_bytes(bytes, bytes_.size()); }

 private:
  std::string_view bytes_;
};

template <class Element, class Field>
std::string packed_as(const Field& values) {
  std::string bytes(values.size() * sizeof(Element), '\0');
  char* next = bytes.data();
  for (const auto value : values) {
    const auto element = static_cast<Element>(value);
    if constexpr (std::integral<Element>) {
      if (!std::in_range<Element>(value)) refuse("its value {} does not fit its dtype", value);
    }
    std::memcpy(next, &element, sizeof(element));
    next += sizeof(element);
  }
  return bytes;
}

// The elements of a tensor that lists them as numbers, in this machine's byte order.
std::string listed_elements(const proto::TensorProto& tensor) {
  using Proto = proto::TensorProto;
  if (element_format(tensor.data_type()).is_coded()) return packed_as<std::uint8_t>(tensor.int32_data());
  switch (tensor.data_type()) {
    case Proto::FLOAT: return packed_as<float>(tensor.float_data());
    case Proto::DOUBLE: return packed_as<double>(tensor.double_data());
    case Proto::INT64: return packed_as<std::int64_t>(tensor.int64_data());
    case Proto::UINT64: return packed_as<std::uint64_t>(tensor.uint64_data());
    case Proto::UINT32: return packed_as<std::uint32_t>(tensor.uint64_data());
    case Proto::INT32: return packed_as<std::int32_t>(tensor.int32_data());
    case Proto::INT16: return packed_as<std::int16_t>(tensor.int32_data());
    case Proto::INT8: return packed_as<std::int8_t>(tensor.int32_data());
    case Proto::UINT8:
    case Proto::BOOL: return packed_as<std::uint8_t>(tensor.int32_data());
    default: return packed_as<std::uint16_t>(tensor.int32_data());  // also the bits of 16-bit floats
  }
}

// It takes the bytes out of the message, so that a model is not in memory twice.
Tensor take_stored(proto::TensorProto& tensor, io::StoredArray array, ExternalData& external) {
  if (tensor.has_segment()) refuse("tensors in segments are not handled");
  if (tensor.data_location() == proto::TensorProto::EXTERNAL) {
    std::map<std::string, std::string> entries;
    for (const auto& entry : tensor.external_data()) {
      if (!entries.emplace(entry.key(), entry.value()).second)
        refuse("its external data gives {} twice", excerpt(entry.key()));
    }
    return external.read(entries, array);
  }
  std::string bytes = listed_elements(tensor);
  if (tensor.raw_data().empty()) {
    array.order = std::endian::native;
  } else {
    if (!bytes.empty()) refuse("it has both raw and listed elements");
    bytes.swap(*tensor.mutable_raw_data());
  }
  if (bytes.size() != array.bytes())
    refuse("shape {} takes {} bytes, but it has {}", array.extents, array.bytes(), bytes.size());
  MemoryStream stream(bytes);
  return io::read_elements(stream, array);
}

Tensor take_tensor(proto::TensorProto& tensor, ExternalData& external) {
  const ElementFormat& format = element_format(tensor.data_type());
  io::StoredArray array{&loadable_type(tensor.data_type())};
  for (const std::int64_t extent : tensor.dims()) {
    if (extent < 0) refuse("its extent of {} is negative", extent);
    array.add_extent(extent);
  }
  if (!format.is_coded()) return take_stored(tensor, array, external);
  // Six-bit codes are packed only in raw data.
  const int stride = format.bits == 6 && !tensor.int32_data().empty() ? 8 : format.bits;
  const auto count = static_cast<std::int64_t>(array.bytes());
  const io::StoredArray packed{array.type, {divide_up(count * stride, 8)}};
  return decoded(take_stored(tensor, packed, external), format, stride, array.extents);
}

Attribute take_attribute(proto::AttributeProto& attribute, GraphNode& node, ExternalData& external) {
  using Proto = proto::AttributeProto;
  const auto take = [&](proto::TensorProto& tensor) {
    if (const NarrowType narrow = narrow_type(tensor.data_type())) node.narrow_attribute = narrow;
    return take_tensor(tensor, external);
  };
  if (!attribute.ref_attr_name().empty()) refuse("it refers to the attribute of a function, outside any");
  switch (attribute.type()) {
    case Proto::INT: return attribute.i();
    case Proto::FLOAT: return attribute.f();
    case Proto::STRING: return attribute.s();
    case Proto::TENSOR: return take(*attribute.mutable_t());
    case Proto::INTS: return Ints(attribute.ints().begin(), attribute.ints().end());
    case Proto::FLOATS: return std::vector<float>(attribute.floats().begin(), attribute.floats().end());
    case Proto::STRINGS:
      return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
    case Proto::TENSORS: {
      Tensors tensors;
      for (proto::TensorProto& tensor : *attribute.mutable_tensors()) tensors.push_back(take(tensor));
      return tensors;
    }
    default: return OpaqueAttribute{Proto::AttributeType_Name(attribute.type())};
  }
}

bool is_own_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

OpName op_name_of(const proto::NodeProto& node) {
  if (node.op_type().empty()) refuse("node {} has no op type", excerpt(node.name()));
  return {node.op_type(), is_own_domain(node.domain()) ? "" : node.domain()};
}

GraphNode take_node(proto::NodeProto& from, ExternalData& external) {
  GraphNode node{op_name_of(from),
                 from.name(),
                 {from.input().begin(), from.input().end()},
                 {from.output().begin(), from.output().end()},
                 {}};
  for (proto::AttributeProto& attribute : *from.mutable_attribute()) {
    try {
      if (!node.attributes.emplace(attribute.name(), take_attribute(attribute, node, external)).second)
        refuse("it is given twice");
    } catch (const FileError& error) {
      refuse("{}: attribute {}: {}", describe(node), excerpt(attribute.name()), error.what());
    }
  }
  return node;
}

GraphInput declared_value(const char* role, const proto::ValueInfoProto& value) try {
  GraphInput input{value.name(), {}, {}};
  const proto::TypeProto& type = value.type();
  if (type.has_sequence_type()) refuse("the type sequence is not handled");
  if (type.has_map_type()) refuse("the type map is not handled");
  if (type.has_optional_type()) refuse("the type optional is not handled");
  if (type.has_sparse_tensor_type()) refuse("the type sparse tensor is not handled");
  if (type.has_opaque_type()) refuse("the type opaque is not handled");
  if (const std::int64_t code = type.tensor_type().elem_type(); code != proto::TensorProto::UNDEFINED) {
    input.dtype = element_format(code).dtype;
    input.narrow = narrow_type(code);
  }
  if (type.tensor_type().has_shape()) {
    input.extents.emplace();
    for (const auto& dim : type.tensor_type().shape().dim())
      input.extents->push_back(dim.dim_value() > 0 ? dim.dim_value() : -1);
  }
  return input;
} catch (const FileError& error) {
  refuse("{} {}: {}", role, excerpt(value.name()), error.what());
}

std::int64_t own_opset(const proto::ModelProto& model) {
  std::int64_t opset = 0;
  for (const auto& import : model.opset_import()) {
    if (!is_own_domain(import.domain())) continue;
    if (import.version() < 1) refuse("there is no opset {}", import.version());
    if (opset != 0 && opset != import.version())
      refuse("it imports both opset {} and opset {}", opset, import.version());
    opset = import.version();
  }
  return opset;
}

// Much that is not ONNX is valid protobuf, so `is_whole` has the last word. Real files open with a low field.
template <class Proto, class Check>
Proto parse_file(const std::filesystem::path& path, const char* wanted, Check is_whole) {
  const io::InputFile file(path);
  if (file.size() > INT_MAX) refuse("it is above protobuf's limit of 2 GiB; save it with external data");
  Proto message;
  if (message.ParseFromString(io::FileRange(file).read_string(file.size())) && is_whole(message))
    return message;
  const std::string start = file.start();
  if (start.starts_with('\x08') || start.starts_with('\x10'))
    refuse("it is damaged, cut short or not {}", wanted);
  io::refuse_foreign(start, wanted);
}

}  // namespace

Graph read_graph(const std::filesystem::path& path,
                 const std::function<void(const std::vector<OpName>&)>& check_ops) {
  auto model =
      parse_file<proto::ModelProto>(path, "an ONNX model", std::mem_fn(&proto::ModelProto::has_graph));
  if (model.opset_import().empty()) refuse("it imports no opset, so it may be cut short");
  proto::GraphProto& from = *model.mutable_graph();
  std::vector<OpName> ops;
  for (const proto::NodeProto& node : from.node()) ops.push_back(op_name_of(node));
  check_ops(ops);

  Graph graph;
  graph.opset = own_opset(model);
  ExternalData external(path);
  if (!from.sparse_initializer().empty())
    refuse("the sparse initialiser {} is not handled", excerpt(from.sparse_initializer(0).values().name()));
  io::check_tensor_count(from.initializer().size());
  std::set<std::string_view> initialized;
  for (proto::TensorProto& tensor : *from.mutable_initializer()) {
    Tensor value = io::about_tensor(tensor.name(), [&] { return take_tensor(tensor, external); });
    graph.initializers.push_back({tensor.name(), std::move(value), narrow_type(tensor.data_type())});
    initialized.insert(tensor.name());
  }
  for (const proto::ValueInfoProto& input : from.input()) {
    if (!initialized.contains(input.name())) graph.inputs.push_back(declared_value("input", input));
  }
  for (proto::NodeProto& node : *from.mutable_node())
    graph.nodes.push_back(std::make_shared<GraphNode>(take_node(node, external)));
  for (const proto::ValueInfoProto& output : from.output())
    graph.outputs.push_back(declared_value("output", output).name);
  return graph;
}

Tensor read_tensor_file(const std::filesystem::path& path) {
  auto tensor =
      parse_file<proto::TensorProto>(path, "an ONNX tensor", std::mem_fn(&proto::TensorProto::has_data_type));
  ExternalData external(path);
  return take_tensor(tensor, external);
}

}  // namespace tape::detail::importer

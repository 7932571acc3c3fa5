#include "tape/onnx/import/tensor_reader.h"

#include <cstring>

#include "ops/support.h"
#include "tape/io/diagnostics.h"

namespace tape::detail::importer {
namespace {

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

io::StoredArray stored_array(const proto::TensorProto& tensor) {
  io::StoredArray array{&loadable_type(tensor.data_type())};
  for (const std::int64_t extent : tensor.dims()) {
    if (extent < 0) refuse("its extent of {} is negative", extent);
    array.add_extent(extent);
  }
  static_cast<void>(array.bytes());  // refuses a size that overflows
  if (tensor.has_segment()) refuse("tensors in segments are not handled");
  return array;
}

io::StoredArray as_bytes(const io::StoredArray& array, int bits_each) {
  return {io::find_safetensors_type("U8"),
          {divide_up(checked_multiply(element_count(array.extents), bits_each), 8)}};
}

Tensor read_exactly(io::ByteStream& stream, std::uint64_t bytes, const io::StoredArray& array) {
  if (bytes != array.bytes())
    refuse("shape {} takes {} bytes, but it has {}", array.extents, array.bytes(), bytes);
  return io::read_elements(stream, array);
}

Tensor read_from_message(const proto::TensorProto& tensor, io::StoredArray array) {
  const std::string listed = listed_elements(tensor);
  if (!listed.empty() && !tensor.raw_data().empty()) refuse("it has both raw and listed elements");
  if (!listed.empty()) array.order = std::endian::native;
  const std::string& bytes = listed.empty() ? tensor.raw_data() : listed;
  MemoryStream stream(bytes);
  return read_exactly(stream, bytes.size(), array);
}

// A packed list of floats has the bytes of raw data.
bool holds_raw_bytes(int field, std::int64_t code) {
  using Proto = proto::TensorProto;
  return field == Proto::kRawDataFieldNumber ||
         (field == Proto::kFloatDataFieldNumber && code == Proto::FLOAT) ||
         (field == Proto::kDoubleDataFieldNumber && code == Proto::DOUBLE);
}

proto::TensorProto parse_tensor(const io::InputFile& file, const FileSpan& span) {
  proto::TensorProto tensor;
  if (!tensor.ParseFromString(io::FileRange(file, span.offset, span.bytes).read_string(span.bytes)))
    refuse("its elements are damaged");
  return tensor;
}

bool is_external(const proto::TensorProto& tensor) {
  return tensor.data_location() == proto::TensorProto::EXTERNAL;
}

}  // namespace

// Much that is not ONNX is valid protobuf, so `is_whole` has the last word. Real files open with a low field.
TensorReader::TensorReader(const std::filesystem::path& path, google::protobuf::Message& message,
                           const char* wanted, const std::function<bool()>& is_whole)
    : file_(path), external_(path) {
  if (parse_outline(file_, message, places_) && is_whole()) return;
  const std::string start = file_.start();
  if (start.starts_with('\x08') || start.starts_with('\x10'))
    refuse("it is damaged, cut short or not {}", wanted);
  io::refuse_foreign(start, wanted);
}

Tensor TensorReader::read_external(proto::TensorProto& tensor, const io::StoredArray& array) {
  std::map<std::string, std::string> entries;
  for (const auto& entry : tensor.external_data()) {
    if (!entries.emplace(entry.key(), entry.value()).second)
      refuse("its external data gives {} twice", io::excerpt(entry.key()));
  }
  tensor.clear_external_data();
  tensor.clear_data_location();
  places_.erase(&tensor);
  return external_.read(entries, array);
}

Tensor TensorReader::take(proto::TensorProto& tensor) {
  const io::StoredArray array = stored_array(tensor);
  if (const ElementFormat& format = element_format(tensor.data_type()); format.is_coded()) {
    restore(tensor);
    // Six-bit codes are packed only in raw data.
    const int stride = format.bits == 6 && !tensor.int32_data().empty() ? 8 : format.bits;
    return decoded(read_from_message(tensor, as_bytes(array, stride)), format, stride, array.extents);
  }
  if (is_external(tensor)) return read_external(tensor, array);
  const auto entry = places_.extract(&tensor);
  if (entry.empty()) return read_from_message(tensor, array);
  const TensorPlace& place = entry.mapped();
  if (!holds_raw_bytes(place.field, tensor.data_type()))
    return read_from_message(parse_tensor(file_, place.message), array);
  io::FileRange elements(file_, place.elements.offset, place.elements.bytes);
  return read_exactly(elements, place.elements.bytes, array);
}

void TensorReader::restore(proto::TensorProto& tensor) {
  if (is_external(tensor)) {
    const io::StoredArray bytes = as_bytes(stored_array(tensor), element_format(tensor.data_type()).bits);
    tensor.set_raw_data(std::string(io::ElementBytes(read_external(tensor, bytes)).bytes()));
  } else if (const auto entry = places_.extract(&tensor); !entry.empty()) {
    tensor = parse_tensor(file_, entry.mapped().message);
  }
}

Tensor read_tensor_file(const std::filesystem::path& path) {
  proto::TensorProto tensor;
  return TensorReader(path, tensor, "an ONNX tensor", [&] { return tensor.has_data_type(); }).take(tensor);
}

}  // namespace tape::detail::importer

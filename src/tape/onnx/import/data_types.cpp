#include "tape/onnx/import/data_types.h"

#include <array>

#include "tape/io/diagnostics.h"

namespace tape::detail::importer {
namespace {

struct ProtoType {
  const char* name;
  const char* safetensors_name = "";  // empty if it cannot be loaded
};
// By TensorProto.DataType, of which the installed ONNX may know only the first.
constexpr std::array<ProtoType, 23> proto_types = {{
    {"undefined"},        {"float", "F32"},  {"uint8", "U8"},    {"int8", "I8"},
    {"uint16", "U16"},    {"int16", "I16"},  {"int32", "I32"},   {"int64", "I64"},
    {"string"},           {"bool", "BOOL"},  {"float16", "F16"}, {"double", "F64"},
    {"uint32", "U32"},    {"uint64", "U64"}, {"complex64"},      {"complex128"},
    {"bfloat16", "BF16"}, {"float8e4m3fn"},  {"float8e4m3fnuz"}, {"float8e5m2"},
    {"float8e5m2fnuz"},   {"uint4"},         {"int4"},
}};

[[noreturn]] void refuse_dtype(std::int64_t code) {
  if (code < 0 || code >= std::ssize(proto_types)) io::refuse("the dtype with code {} is not handled", code);
  std::string upper = proto_types[code].name;
  for (char& letter : upper) letter = static_cast<char>(letter >= 'a' ? letter - 'a' + 'A' : letter);
  io::refuse("the dtype {} (TensorProto.{}) is not handled", proto_types[code].name, upper);
}

}  // namespace

const io::StoredType& loadable_type(std::int64_t code) {
  const bool known = code >= 0 && code < std::ssize(proto_types);
  const io::StoredType* type =
      known ? io::find_safetensors_type(proto_types[code].safetensors_name) : nullptr;
  if (type == nullptr) refuse_dtype(code);
  return *type;
}

NarrowType narrow_type(std::int64_t code) {
  return loadable_type(code).widen != nullptr ? proto_types[code].name : nullptr;
}

DType exact_dtype(std::int64_t code) {
  if (narrow_type(code) != nullptr) refuse_dtype(code);
  return loadable_type(code).dtype;
}

}  // namespace tape::detail::importer

// {"__metadata__": {"key": "value"}, "name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}
#include <nlohmann/json.hpp>

#include <set>

#include "tape/io/diagnostics.h"
#include "tape/io/safetensors.h"

namespace tape::detail::io {
namespace {

using Json = nlohmann::json;

// Takes the parser's events. A document tree would hide repeated names, and cost many times the text.
class SafetensorsHeaderBuilder final : public Json::json_sax_t {
 public:
  SafetensorsHeader take() { return std::move(header_); }

  bool start_object(std::size_t) override {
    if (place() != Place::root && place() != Place::metadata && place() != Place::entry) ignore_value();
    return descend();
  }
  bool end_object() override {
    --depth_;
    if (place() == Place::entry) finish_entry();
    return true;
  }
  bool start_array(std::size_t) override {
    if (place() != Place::shape && place() != Place::offsets) ignore_value();
    return descend();
  }
  bool end_array() override {
    --depth_;
    return true;
  }

  bool key(std::string& text) override {
    if (depth_ == 1) start_entry(text);
    if (depth_ == 2) start_field(text);
    return true;
  }

  bool string(std::string& text) override {
    if (place() == Place::metadata_value) {
      if (!header_.metadata.emplace(field_, text).second)
        refuse("its metadata has {} twice", excerpt(field_));
      check_tensor_count(header_.metadata.size());
    } else if (place() == Place::dtype) {
      entry_.array.type = find_safetensors_type(text);
      if (entry_.array.type == nullptr)
        refuse_entry(fmt::format("its dtype {} is not supported", excerpt(text)));
    } else {
      ignore_value();
    }
    return true;
  }

  bool number_unsigned(Json::number_unsigned_t value) override {
    if (place() == Place::extent) {
      about_tensor(entry_.name, [&] { entry_.array.add_extent(value); });
    } else if (place() == Place::offset && offsets_seen_ < 2) {
      (offsets_seen_++ == 0 ? entry_.begin : entry_.end) = value;
    } else {
      ignore_value();
    }
    return true;
  }

  bool null() override { return place() == Place::metadata || ignore_value(); }
  bool boolean(bool) override { return ignore_value(); }
  bool number_integer(Json::number_integer_t) override { return ignore_value(); }
  bool number_float(Json::number_float_t, const std::string&) override { return ignore_value(); }
  bool binary(Json::binary_t&) override { return ignore_value(); }

  bool parse_error(std::size_t position, const std::string&, const Json::exception& error) override {
    // The text is "[code] where - cause; last read: token", and the token may be as long as the header.
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    if (const std::size_t dash = cause.find(" - "); dash != std::string_view::npos)
      cause.remove_prefix(dash + 3);
    refuse("its header is not valid JSON at byte {}: {}", position, excerpt(cause));
  }

 private:
  // What the next value is for.
  enum class Place : std::uint8_t {
    root,
    metadata,
    metadata_value,
    entry,
    dtype,
    shape,
    extent,
    offsets,
    offset,
    unknown
  };

  Place place() const {
    if (depth_ == 0) return Place::root;
    if (entry_.name == metadata_key) return depth_ == 1 ? Place::metadata : Place::metadata_value;
    if (depth_ == 1) return Place::entry;
    if (field_ == "dtype") return Place::dtype;
    if (field_ == "shape") return depth_ == 2 ? Place::shape : Place::extent;
    if (field_ == "data_offsets") return depth_ == 2 ? Place::offsets : Place::offset;
    return Place::unknown;
  }

  // Fields that a later version of the format may add can hold anything. Elsewhere the value is a fault.
  bool ignore_value() const {
    switch (place()) {
      case Place::root: refuse("its header is not a JSON object");
      case Place::metadata:
      case Place::metadata_value: refuse("its metadata is not an object of strings");
      case Place::entry: refuse_entry("it is not described by a JSON object");
      case Place::dtype: refuse_entry("its dtype is not a string");
      case Place::shape:
      case Place::extent: refuse_entry("its shape is not a list of whole numbers from 0 up");
      case Place::offsets:
      case Place::offset: refuse_offsets();
      case Place::unknown: break;
    }
    return true;
  }

  bool descend() {
    if (++depth_ > max_json_nesting)
      refuse("its header is nested deeper than the limit of {}", max_json_nesting);
    return true;
  }

  void start_entry(const std::string& name) {
    if (name == metadata_key && std::exchange(has_metadata_, true))
      refuse("it has the name '{}' twice", name);
    entry_ = {name};
    fields_seen_.clear();
    offsets_seen_ = 0;
  }

  void start_field(const std::string& name) {
    field_ = name;
    const bool is_known = place() != Place::unknown && place() != Place::metadata_value;
    if (is_known && !fields_seen_.insert(name).second) refuse_entry(fmt::format("it has '{}' twice", name));
  }

  void finish_entry() {
    for (const char* field : {"dtype", "shape", "data_offsets"}) {
      if (!fields_seen_.contains(field)) refuse_entry(fmt::format("it lacks '{}'", field));
    }
    if (offsets_seen_ != 2) refuse_offsets();
    check_tensor_count(header_.entries.size() + 1);
    header_.entries.push_back(entry_);
  }

  [[noreturn]] void refuse_entry(std::string_view cause) const {
    refuse("tensor {}: {}", excerpt(entry_.name), cause);
  }
  [[noreturn]] void refuse_offsets() const {
    refuse_entry("its data_offsets are not two whole numbers from 0 up");
  }

  SafetensorsHeader header_;
  bool has_metadata_ = false;
  int depth_ = 0;
  SafetensorsEntry entry_;
  std::string field_;
  std::set<std::string> fields_seen_;
  int offsets_seen_ = 0;
};

std::string json_string(std::string_view text) { return Json(std::string(text)).dump(); }

}  // namespace

SafetensorsHeader parse_safetensors_header(std::string_view json) {
  // The parser would take one for the end of the text.
  if (const std::size_t nul = json.find('\0'); nul != std::string_view::npos)
    refuse("its header is not valid JSON at byte {}: a NUL character", nul + 1);
  SafetensorsHeaderBuilder builder;
  Json::sax_parse(json.begin(), json.end(), &builder);
  return builder.take();
}

std::string print_safetensors_header(const SafetensorsHeader& header) {
  std::string members;
  if (!header.metadata.empty()) members = json_string(metadata_key) + ':' + Json(header.metadata).dump();
  for (const SafetensorsEntry& entry : header.entries) {
    members +=
        fmt::format(R"({}{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", members.empty() ? "" : ",",
                    json_string(entry.name), entry.array.type->safetensors_name,
                    printable(entry.array.extents), entry.begin, entry.end);
  }
  return '{' + members + '}';
}

}  // namespace tape::detail::io

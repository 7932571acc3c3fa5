// What a built-in op is: a row in a table, whose `build` reads a node's attributes once, at load, and returns
// the function that runs it. An attribute that `build` does not read is refused, so none can be ignored.
#pragma once

#include <initializer_list>
#include <set>
#include <span>
#include <string_view>

#include "ops/support.h"
#include "tape/onnx/import/graph.h"

namespace tape::detail::importer {

// Every op is written to its changes up to this one, which is that of ONNX 1.24.
inline constexpr std::int64_t newest_opset = 29;

// A node's inputs in one run.
struct Arguments {
  Tensors tensors;
  Rng* generator = nullptr;  // if the op asked for one

  bool has(std::size_t i) const { return i < tensors.size() && tensors[i].defined(); }
  const Tensor& operator[](std::size_t i) const { return tensors[i]; }
  // For an input's last use, which may reuse its buffer.
  Tensor take(std::size_t i) { return std::move(tensors[i]); }
  // An input of one element, without its axes.
  Tensor scalar(std::size_t i) const;
  // These bring an input to the host. The lists are empty if it is left out.
  std::int64_t integer(std::size_t i) const;
  Ints integers(std::size_t i) const;
  std::vector<double> reals(std::size_t i) const;
};

struct Results {
  Results(Tensor only);
  Results(Tensors all) : tensors(std::move(all)) {}
  Tensors tensors;
};

using Kernel = std::function<Results(Arguments&)>;

enum class OpKind : std::uint8_t {
  arithmetic,  // makes new numbers
  composite,   // the same in several steps, so 16-bit floats are widened around it and round once
  selection,   // moves or picks elements, so it is right for integers that were widened
  conversion,  // the same values in a dtype of its own
  discrete     // gives booleans, indices or extents, so no gradient passes
};

// A list of integers that newer opsets take as an input, and older ones as an attribute.
struct MovedList {
  std::optional<Ints> attribute;
  std::size_t position;

  std::optional<Ints> operator()(const Arguments& in) const;
};

class NodeReader {
 public:
  // The last two have an entry for each input. A constant is defined if the input can never change.
  NodeReader(const GraphNode& node, std::int64_t opset, OpKind kind, Tensors constants,
             std::vector<NarrowType> narrow);

  std::int64_t opset() const { return opset_; }
  bool has_input(std::size_t i) const { return i < node_.inputs.size() && !node_.inputs[i].empty(); }
  const Tensor& constant_input(std::size_t i) const { return constants_[i]; }
  NarrowType narrow_input(std::size_t i) const { return has_input(i) ? narrow_[i] : nullptr; }
  // For what an op has in some opsets only.
  void require_input(std::size_t i) const;
  void refuse_inputs_from(std::size_t first) const;
  std::size_t output_count() const { return node_.outputs.size(); }
  bool wants_outputs_from(std::size_t first) const;

  // Null if it is absent.
  template <class T>
  const T* find(std::string_view name) {
    mark_read(name);
    return find_attribute<T>(node_, name);
  }
  template <class T>
  const T& required(std::string_view name) {
    const T* value = find<T>(name);
    if (value == nullptr) fail("it needs the attribute '{}'", name);
    return *value;
  }
  std::int64_t integer(std::string_view name, std::int64_t fallback);
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, float fallback);
  Ints integers(std::string_view name);  // empty if it is absent
  // One of `options`, of which the first is the default.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> options);
  // These name an element type. The first is null if it is absent or 0, and the second refuses narrow ones.
  const ElementFormat* format(std::string_view name);
  std::optional<DType> dtype(std::string_view name);
  MovedList moved_list(std::string_view name, std::size_t position, std::int64_t input_since,
                       bool needed = false);
  void refuse_unread_attributes() const;

  OpKind kind() const { return kind_; }
  void set_kind(OpKind kind) { kind_ = kind; }
  // Of the first output, for an op that sees to its range itself. Otherwise it follows the inputs.
  std::optional<NarrowType> result_type() const { return result_type_; }
  void set_result_type(const ElementFormat* format);
  bool wants_generator() const { return wants_generator_; }
  std::optional<std::uint64_t> seed() const { return seed_; }
  void want_generator(std::optional<std::uint64_t> seed);

 private:
  void mark_read(std::string_view name);

  const GraphNode& node_;
  std::int64_t opset_;
  OpKind kind_;
  Tensors constants_;
  std::vector<NarrowType> narrow_;
  std::set<std::string, std::less<>> read_;
  std::optional<NarrowType> result_type_;
  bool wants_generator_ = false;
  std::optional<std::uint64_t> seed_;
};

// The letters of OpSpec::inputs. An initialiser that is used as `fixed` or as a `setting` is not trainable.
enum class InputRole : char {
  data = 'x',
  fixed = 'f',    // differentiable, but no weight: a statistic, bound or exponent
  setting = 's',  // says what to do: extents, axes, scales
  pattern = 'p'   // only its shape or dtype matters
};

inline constexpr std::size_t any_count = SIZE_MAX;

struct OpSpec {
  const char* type;
  std::string_view inputs;  // an InputRole each; those after '|' are optional, and "x*" is one or more
  OpKind kind;
  Kernel (*build)(NodeReader&);
  std::size_t outputs = 1;  // at most

  InputRole role(std::size_t input) const;
  void check_counts(const GraphNode& node) const;
};

// One table for each file in ops/.
std::span<const OpSpec> activation_ops(), arithmetic_ops(), attention_ops(), bitwise_ops(), convolution_ops(),
    creation_ops(), detection_ops(), indexing_ops(), layout_ops(), loss_ops(), normalization_ops(),
    pooling_ops(), quantization_ops(), quantized_product_ops(), random_ops(), recurrent_ops(),
    reduction_ops(), resize_ops(), sampling_ops(), signal_ops(), stateful_ops(), unfolded_ops();
// Null if there is none.
const OpSpec* find_built_in(const OpName& name);

// `build` for an op with no attributes.
template <auto function>
Kernel plain(NodeReader& /*node*/) {
  return function;
}
// Floats as float64, for a norm whose powers may be out of range where its result is not.
inline Tensor with_room_for_powers(const Tensor& x) {
  return is_float(x.dtype()) ? narrowed(x, DType::float64) : x;
}

Kernel unary_kernel(Tensor (*function)(Operand));
Kernel binary_kernel(Tensor (*function)(Operand, Operand));
template <Tensor (*function)(Operand)>
Kernel unary(NodeReader& /*node*/) {
  return unary_kernel(function);
}
template <Tensor (*function)(Operand, Operand)>
Kernel binary(NodeReader& /*node*/) {
  return binary_kernel(function);
}

}  // namespace tape::detail::importer

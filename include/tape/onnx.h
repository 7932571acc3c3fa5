// Models in the ONNX format, from the optional library tape::onnx. docs/onnx-ops.md lists the ops.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tape/nn.h"
#include "tape/tape.h"

namespace tape {

namespace detail::importer {
struct GraphNode;
struct Plan;
struct Loader;

// The type in which a file holds an attribute that is read as T.
template <class T>
struct Stored {
  static_assert(Arithmetic<T> || std::same_as<T, Tensor> || std::convertible_to<T, std::string_view>,
                "an attribute is a number, a string or a Tensor, or a std::vector of these");
  using Type = std::conditional_t<
      std::integral<T>, std::int64_t,
      std::conditional_t<std::floating_point<T>, float,
                         std::conditional_t<std::same_as<T, Tensor>, Tensor, std::string>>>;
};
template <class T>
struct Stored<std::vector<T>> {
  using Type = std::vector<typename Stored<T>::Type>;
};

// Null if the node has no such attribute. Throws if it is of another type.
template <class T>
const T* find_attribute(const GraphNode& node, std::string_view name);
[[noreturn]] void fail_attribute_range(std::string_view name, std::int64_t value);

template <class T>
T attribute_as(std::string_view name, const typename Stored<T>::Type& stored) {
  if constexpr (std::integral<T>) {
    const auto value = static_cast<T>(stored);
    if (static_cast<std::int64_t>(value) != stored || (std::unsigned_integral<T> && stored < 0))
      fail_attribute_range(name, stored);
    return value;
  } else if constexpr (std::same_as<T, const char*>) {
    return stored.c_str();
  } else if constexpr (std::constructible_from<T, decltype(stored)>) {
    return T(stored);
  } else {
    T list;
    for (const auto& item : stored) list.push_back(attribute_as<typename T::value_type>(name, item));
    return list;
  }
}
}  // namespace detail::importer

namespace onnx {

/// One use of an op in a model, as a Converter sees it.
class Node {
 public:
  /// `fallback` if the node has no such attribute. T is an integer or float type, std::string or Tensor, or a
  /// std::vector of these. An attribute of another kind, or an integer that T cannot hold, throws.
  template <class T>
  T attribute(std::string_view name, T fallback) const {
    using namespace detail::importer;
    const auto* stored = find_attribute<typename Stored<T>::Type>(*node_, name);
    return stored != nullptr ? attribute_as<T>(name, *stored) : fallback;
  }

 private:
  friend struct detail::importer::Loader;
  explicit Node(std::shared_ptr<const detail::importer::GraphNode> node) : node_(std::move(node)) {}
  std::shared_ptr<const detail::importer::GraphNode> node_;
};

/// Computes a node's outputs, on every run. An input that the node leaves out is an undefined tensor.
using Converter = std::function<Tensors(const Node&, const Tensors& inputs)>;

struct LoadOptions {
  std::map<std::string, Converter> custom_ops{};  ///< by op type, in any domain; they replace built-in ops
  /// In training, BatchNormalization uses the batch's statistics and moves its running ones towards them.
  bool update_batch_statistics = false;
  std::int64_t max_loop_iterations = 1'000'000;  ///< of Loop, Scan and SequenceMap together, in one call
};

/// A model uses ops that are neither built in nor among the custom_ops.
class UnsupportedOps : public Error {
 public:
  explicit UnsupportedOps(const std::string& message, std::vector<std::string> ops = {})
      : Error(message), ops_(std::make_shared<const std::vector<std::string>>(std::move(ops))) {}
  /// Their types, sorted and once each.
  const std::vector<std::string>& ops() const { return *ops_; }

 private:
  std::shared_ptr<const std::vector<std::string>> ops_;  // so that copying cannot throw
};

/// Its variables are the file's float initialisers, in the file's order and under their names. Those of
/// subgraphs come last.
class Model : public nn::Layer {
 public:
  // No moves, so that a Model is never empty.
  Model(const Model&) = default;
  Model& operator=(const Model&) = default;
  ~Model() override = default;

  /// Without the inputs that have an initialiser.
  const std::vector<std::string>& input_names() const;
  const std::vector<std::string>& output_names() const;
  /// Inputs have the dtypes and shapes that the file declares, but axis 0 may have any extent.
  Tensors operator()(const Tensors& inputs, detail::Location where = detail::Location::here()) const;
  /// The same, whatever mode the file was exported in. Inference turns Dropout off and uses the running
  /// statistics. Training is as the file has it, but for LoadOptions::update_batch_statistics.
  Tensors run(const Tensors& inputs, nn::Mode mode, detail::Location where = detail::Location::here()) const;

  /// The variables that load as trainable, but look like scalars and grids that the exporter stored.
  Variables likely_constants() const;

 private:
  friend struct detail::importer::Loader;
  explicit Model(const std::shared_ptr<const detail::importer::Plan>& plan);
  std::shared_ptr<const detail::importer::Plan> plan_;
};

/// Onto the default device. Unknown ops get UnsupportedOps. A damaged file, and an attribute, dtype or opset
/// that is not handled, get a FileError that names it.
Model load(const std::filesystem::path& path, const LoadOptions& options = {});
/// One serialised TensorProto. Integers widen as in <tape/io.h>.
Tensor load_tensor(const std::filesystem::path& path);

struct SaveOptions {
  std::vector<std::string> input_names{}, output_names{};
  bool dynamic_batch = true;  ///< axis 0 of every input may have any extent
};

/// Traces `function`. The variables that it reads become initialisers. The file is right at every batch size,
/// or this throws. docs/onnx-export.md lists what is refused.
void save(const std::filesystem::path& path, const MultiFunction& function, const Tensors& example_inputs,
          const SaveOptions& options = {});
/// The graph that was loaded, with the variables' present values.
void save(const std::filesystem::path& path, const Model& model);

}  // namespace onnx
}  // namespace tape

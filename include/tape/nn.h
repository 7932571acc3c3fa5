// Layers and functional models. Initialisers, weight layouts and the order of variables and gates are Keras'.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tape/tape.h"

namespace tape {

namespace detail {
class LayerCore;
struct LayerKind;
struct ModelPlan;
}  // namespace detail

namespace nn {

enum class Mode : std::uint8_t { inference, training };

/// A layer throws for a setting that it does not have.
struct LayerOptions {
  std::string name{};  ///< what a model calls the layer, in state() and summary()
  DType dtype = DType::float32;
  bool bias = true;                  ///< false leaves out the variables `bias`, or a normalisation's `beta`
  std::optional<double> epsilon{};   ///< of a normalisation
  std::optional<double> momentum{};  ///< the part of BatchNorm's moving statistics that a step keeps
};

/// What load_partial_state() left out, by name.
struct LoadReport {
  std::vector<std::string> missing{};  ///< the layer's entries that kept their values
  std::vector<std::string> unused{};   ///< the given entries that the layer does not have
};

/// A handle: copies share the variables, which exist from construction.
class Layer {
 public:
  // No moves, so that a Layer is never empty.
  Layer(const Layer&) = default;
  Layer& operator=(const Layer&) = default;
  virtual ~Layer() = default;

  /// Once each, in order of first use, through any nesting.
  Variables variables() const;
  /// The float variables whose own flag is set, and that no frozen layer contains.
  Variables trainable_variables() const;
  Variables non_trainable_variables() const;

  /// The layer's own flag, whatever contains it.
  bool trainable() const;
  /// False freezes every variable in the layer, until it is thawed or its last handle is gone.
  void set_trainable(bool trainable);

  /// A snapshot of the variables and generators. The names depend only on the layer's own structure.
  NamedTensors state() const;
  /// All or nothing; the error lists every missing, extra or misshapen entry.
  void load_state(const NamedTensors& state, detail::Location where = detail::Location::here());
  /// Loads the entries that the layer has. One of another shape or dtype throws, and then nothing is loaded.
  LoadReport load_partial_state(const NamedTensors& state, detail::Location where = detail::Location::here());

 protected:
  explicit Layer(std::shared_ptr<detail::LayerCore> core);

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::LayerCore> core_;
};

/// The base of your own layers, and of the stock ones. What is added to it is listed, frozen, saved and
/// loaded, as `name/...`. A name that is used twice throws. One whose call takes a Tensor can be a step of a
/// Sequential.
class Module : public Layer {
 protected:
  /// It uses the name. The other options are yours to read, or to pass on.
  explicit Module(const LayerOptions& options = {});
  // For the stock layers only.
  Module(const detail::LayerKind& kind, const LayerOptions& options);

  template <std::derived_from<Layer> L>
  L add_layer(std::string name, L layer, detail::Location where = detail::Location::here()) {
    adopt_layer(name, layer, where);
    return layer;
  }
  Variable add_variable(std::string name, Tensor initial_value, bool trainable = true,
                        detail::Location where = detail::Location::here());
  /// Shares a variable that exists already, as tied weights do.
  Variable add_variable(std::string name, const Variable& shared,
                        detail::Location where = detail::Location::here());
  // It would add a copy, and a shared variable has its own flag.
  // NOLINTNEXTLINE(modernize-use-equals-delete): it stays beside its overloads
  Variable add_variable(std::string name, const Variable& shared, bool trainable) = delete;
  /// Splits `rng`. The position of the result is part of state().
  std::shared_ptr<Rng> add_generator(std::string name, Rng& rng,
                                     detail::Location where = detail::Location::here());

 private:
  void adopt_layer(const std::string& name, const Layer& layer, detail::Location where);
};

/// Over the last axis. Variables: kernel [in, out], bias [out].
struct Dense : Module {
  Dense(detail::Integer in, detail::Integer out, Rng& rng, const LayerOptions& options = {},
        detail::Location where = detail::Location::here());
  Tensor operator()(Operand x) const;
};

/// On [batch, width, in]. Variables: kernel [window, in, out], bias [out].
class Conv1d : public Module {
 public:
  Conv1d(detail::Integer in, detail::Integer out, detail::Integer window, Rng& rng,
         ConvNdOptions convolution = {}, const LayerOptions& options = {},
         detail::Location where = detail::Location::here());
  Tensor operator()(Operand nwc) const;

 private:
  ConvNdOptions convolution_;
};

/// Variables: kernel [height, width, in, out], bias [out].
class Conv2d : public Module {
 public:
  Conv2d(detail::Integer in, detail::Integer out, Size2d window, Rng& rng, ConvOptions convolution = {},
         const LayerOptions& options = {}, detail::Location where = detail::Location::here());
  Tensor operator()(Operand nhwc) const;

 private:
  ConvNdOptions convolution_;
};

/// Adds a last axis. Variable: embeddings [rows, features].
struct Embedding : Module {
  Embedding(detail::Integer rows, detail::Integer features, Rng& rng, const LayerOptions& options = {},
            detail::Location where = detail::Location::here());
  Tensor operator()(Operand ids) const;
};

/// layer_norm(), by default with epsilon 1e-5. Variables: gamma and beta.
struct LayerNorm : Module {
  explicit LayerNorm(detail::Integer features, const LayerOptions& options = {},
                     detail::Location where = detail::Location::here());
  Tensor operator()(Operand x) const;
};

/// rms_norm(), by default with epsilon 1e-6. Variable: scale.
struct RmsNorm : Module {
  explicit RmsNorm(detail::Integer features, const LayerOptions& options = {},
                   detail::Location where = detail::Location::here());
  Tensor operator()(Operand x) const;
};

/// On [batch, ..., channels]: one mean and variance for each example and group of neighbouring channels, by
/// default with epsilon 1e-5. Variables: gamma and beta, for each channel.
class GroupNorm : public Module {
 public:
  GroupNorm(detail::Integer groups, detail::Integer channels, const LayerOptions& options = {},
            detail::Location where = detail::Location::here());
  Tensor operator()(Operand x) const;

 private:
  std::int64_t groups_;
};

/// One mean and variance for each position of the last axis, by default with momentum 0.99 and epsilon 1e-3.
/// Frozen, it runs in inference mode. Variables: gamma, beta, and the non-trainable moving_mean and
/// moving_variance.
struct BatchNorm : Module {
  explicit BatchNorm(detail::Integer features, const LayerOptions& options = {},
                     detail::Location where = detail::Location::here());
  Tensor operator()(Operand x, Mode mode) const;
};

/// Splits `rng`, and keeps the result in state() as "generator". It has no variables.
class Dropout : public Module {
 public:
  Dropout(double rate, Rng& rng, const LayerOptions& options = {},
          detail::Location where = detail::Location::here());
  Tensor operator()(Operand x, Mode mode) const;

 private:
  double rate_;
};

/// Starts from zeros, and gives every step's output. The gates are input, forget, cell and output.
/// Variables: kernel [in, 4 hidden], recurrent_kernel [hidden, 4 hidden], bias [4 hidden].
struct Lstm : Module {
  Lstm(detail::Integer in, detail::Integer hidden, Rng& rng, const LayerOptions& options = {},
       detail::Location where = detail::Location::here());
  Tensor operator()(Operand batch_time_features) const;

  /// Each is [batch, hidden], and undefined stands for zeros.
  struct State {
    Tensor hidden, cell;
  };
  struct Result {
    Tensor outputs;
    State state;
  };
  /// Starts from `state`, and also gives the one after the last step.
  Result run(Operand batch_time_features, const State& state = {}) const;
};

/// As Lstm, with a state of one tensor. The gates are update, reset and candidate, and the reset acts after
/// the product. Variables: kernel [in, 3 hidden], recurrent_kernel [hidden, 3 hidden], and bias [2, 3 hidden]
/// with a row for each of the two.
struct Gru : Module {
  Gru(detail::Integer in, detail::Integer hidden, Rng& rng, const LayerOptions& options = {},
      detail::Location where = detail::Location::here());
  Tensor operator()(Operand batch_time_features) const;

  struct Result {
    Tensor outputs, state;
  };
  Result run(Operand batch_time_features, const Tensor& state = {}) const;
};

/// Self-attention on [batch, positions, features]. A mask broadcasts to [batch, queries, keys] or, with four
/// axes, to [batch, heads, queries, keys]. Variables: a kernel and a bias for each of query, key, value
/// ([features, heads, features / heads]) and output ([heads, features / heads, features]).
struct MultiHeadAttention : Module {
  MultiHeadAttention(detail::Integer features, detail::Integer heads, Rng& rng,
                     const LayerOptions& options = {}, detail::Location where = detail::Location::here());
  Tensor operator()(Operand x, AttentionOptions options = {}) const;
  /// Cross-attention: the queries come from x, and the keys and values from `memory`.
  Tensor cross(Operand x, Operand memory, AttentionOptions options = {}) const;
};

/// For an extent of an Input that changes from call to call.
inline constexpr std::int64_t any_extent = -1;
/// The same, for a function that needs a particular extent at construction: a long one, or a multiple of 7.
std::int64_t any_extent_like(detail::Integer example, detail::Location where = detail::Location::here());

struct Input {
  Shape shape_without_batch{};
  DType dtype = DType::float32;
};

/// Any function of layers, models, variables and plain ops. Construction calls it on a batch of zeros in each
/// mode, with no effect on variables, generators or tapes, and finds every layer and variable that it uses.
/// A later call that meets another one throws.
class Model : public Layer {
 public:
  Model(std::vector<Input> inputs, std::function<Tensors(const Tensors&, Mode)> function,
        const LayerOptions& options = {}, detail::Location where = detail::Location::here());
  Tensors operator()(const Tensors& inputs, Mode mode = Mode::inference,
                     detail::Location where = detail::Location::here()) const;
  /// A table of layers, output shapes and parameter counts.
  std::string summary() const;

 private:
  friend struct Sequential;
  explicit Model(std::shared_ptr<const detail::ModelPlan> plan);

  std::shared_ptr<const detail::ModelPlan> plan_;
};

}  // namespace nn

namespace detail {

// One entry in a Sequential's list. Its errors name the line on which it is listed.
struct SequentialStep {
  SequentialStep(const nn::Model& model, Location where = Location::here());
  SequentialStep(Tensor (*op)(Operand), Location where = Location::here());
  template <std::derived_from<nn::Layer> L>
    requires(!std::derived_from<L, nn::Model>)
  SequentialStep(const L& layer, Location where = Location::here())
      : run([own = layer, where](Tensor x, [[maybe_unused]] nn::Mode mode) mutable -> Tensor {
          if constexpr (std::invocable<L&, Operand, nn::Mode>) {
            return own(Operand(std::move(x), where), mode);
          } else if constexpr (std::invocable<L&, Tensor, nn::Mode>) {
            return own(std::move(x), mode);
          } else if constexpr (std::invocable<L&, Operand>) {
            return own(Operand(std::move(x), where));
          } else {
            return own(std::move(x));
          }
        }),
        called(layer),
        listed_at(where) {}
  template <class F>
    requires(!std::derived_from<F, nn::Layer> &&
             (std::invocable<const F&, Tensor, nn::Mode> || std::invocable<const F&, Tensor>))
  SequentialStep(F function)
      : run([function = std::move(function)](Tensor x, [[maybe_unused]] nn::Mode mode) -> Tensor {
          if constexpr (std::invocable<const F&, Tensor, nn::Mode>) {
            return function(std::move(x), mode);
          } else {
            return function(std::move(x));
          }
        }) {}

  std::function<Tensor(Tensor, nn::Mode)> run;
  std::optional<nn::Layer> called;
  Location listed_at;
};

}  // namespace detail

namespace nn {

/// A model from one tensor to one tensor. Each step is a layer, a model of one input and one output, an op
/// such as `relu`, or a function of a tensor and, optionally, the mode.
struct Sequential : Model {
  Sequential(Input input, std::vector<detail::SequentialStep> steps, const LayerOptions& options = {},
             detail::Location where = detail::Location::here());
  Tensor operator()(Operand x, Mode mode = Mode::inference) const;

  /// With a list, it is called as any Model is. Without the second of these, `model({x})[0]` would be a row.
  using Model::operator();
  Tensors operator()(std::initializer_list<Tensor> inputs, Mode mode = Mode::inference,
                     detail::Location where = detail::Location::here()) const {
    return Model::operator()(inputs, mode, where);
  }
};

}  // namespace nn
}  // namespace tape

// Layers and functional models. Initialisers, weight layouts and the order of variables and gates are Keras'.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tape/tape.h"

namespace tape {

namespace detail {
class LayerCore;
struct ModelPlan;
}  // namespace detail

namespace nn {

enum class Mode : std::uint8_t { inference, training };

struct LayerOptions {
  std::string name{};  ///< what a model calls the layer, in state() and summary()
  DType dtype = DType::float32;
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

 protected:
  explicit Layer(std::shared_ptr<detail::LayerCore> core);

 private:
  friend struct detail::Access;
  std::shared_ptr<detail::LayerCore> core_;
};

/// Over the last axis. Variables: kernel [in, out], bias [out].
struct Dense : Layer {
  Dense(detail::Integer in, detail::Integer out, Rng& rng, const LayerOptions& options = {},
        detail::Location where = detail::Location::here());
  Tensor operator()(Operand x) const;
};

/// Variables: kernel [height, width, in, out], bias [out].
class Conv2d : public Layer {
 public:
  Conv2d(detail::Integer in, detail::Integer out, Size2d window, Rng& rng, ConvOptions convolution = {},
         const LayerOptions& options = {}, detail::Location where = detail::Location::here());
  Tensor operator()(Operand nhwc) const;

 private:
  ConvOptions convolution_;
};

/// Adds a last axis. Variable: embeddings [rows, features].
struct Embedding : Layer {
  Embedding(detail::Integer rows, detail::Integer features, Rng& rng, const LayerOptions& options = {},
            detail::Location where = detail::Location::here());
  Tensor operator()(Operand ids) const;
};

/// layer_norm() with variables gamma and beta.
struct LayerNorm : Layer {
  explicit LayerNorm(detail::Integer features, const LayerOptions& options = {},
                     detail::Location where = detail::Location::here());
  Tensor operator()(Operand x) const;
};

/// One mean and variance for each position of the last axis, with momentum 0.99 and epsilon 1e-3. Frozen, it
/// runs in inference mode. Variables: gamma, beta, and the non-trainable moving_mean and moving_variance.
struct BatchNorm : Layer {
  explicit BatchNorm(detail::Integer features, const LayerOptions& options = {},
                     detail::Location where = detail::Location::here());
  Tensor operator()(Operand x, Mode mode) const;
};

/// Splits `rng`, and keeps the result in state() as "generator". It has no variables.
class Dropout : public Layer {
 public:
  Dropout(double rate, Rng& rng, const LayerOptions& options = {},
          detail::Location where = detail::Location::here());
  Tensor operator()(Operand x, Mode mode) const;

 private:
  double rate_;
};

/// Starts from zeros, and gives every step's output. The gates are input, forget, cell and output.
/// Variables: kernel [in, 4 hidden], recurrent_kernel [hidden, 4 hidden], bias [4 hidden].
struct Lstm : Layer {
  Lstm(detail::Integer in, detail::Integer hidden, Rng& rng, const LayerOptions& options = {},
       detail::Location where = detail::Location::here());
  Tensor operator()(Operand batch_time_features) const;
};

/// Self-attention on [batch, positions, features]. A mask broadcasts to [batch, queries, keys] or, with four
/// axes, to [batch, heads, queries, keys]. Variables: a kernel and a bias for each of query, key, value
/// ([features, heads, features / heads]) and output ([heads, features / heads, features]).
struct MultiHeadAttention : Layer {
  MultiHeadAttention(detail::Integer features, detail::Integer heads, Rng& rng,
                     const LayerOptions& options = {}, detail::Location where = detail::Location::here());
  Tensor operator()(Operand x, AttentionOptions options = {}) const;
};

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
      : run([layer, where](Tensor x, [[maybe_unused]] nn::Mode mode) {
          if constexpr (std::invocable<const L&, Operand, nn::Mode>) {
            return layer(Operand(std::move(x), where), mode);
          } else {
            return layer(Operand(std::move(x), where));
          }
        }) {}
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

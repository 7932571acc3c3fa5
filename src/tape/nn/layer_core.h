#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tape/dispatch/call.h"
#include "tape/nn.h"

namespace tape::detail {

template <class T>
struct Keyed {
  std::string key;  // in state(). Saved files hold these, so they never change
  T value;
};

// All that a layer holds, once each and through any nesting.
struct LayerContents {
  std::vector<Keyed<Variable>> variables{};
  std::vector<Keyed<std::shared_ptr<Rng>>> generators{};
  std::vector<std::shared_ptr<const LayerCore>> layers{};
};

// What copies of a Layer share. A new kind of layer passes one to Layer's constructor, and opens a LayerCall
// whenever it runs.
class LayerCore : Pinned, public std::enable_shared_from_this<LayerCore> {
 public:
  // `kind` is the class's name. Without a `name`, models call the layer `default_key`.
  LayerCore(const char* kind, const char* default_key, std::string name, LayerContents contents)
      : kind_(kind), default_key_(default_key), name_(std::move(name)), contents_(std::move(contents)) {}
  ~LayerCore() { set_frozen(false); }

  const char* kind() const { return kind_; }
  bool named() const { return !name_.empty(); }
  std::string key() const { return named() ? name_ : default_key_; }
  const LayerContents& contents() const { return contents_; }
  const Variable& variable(std::size_t position) const { return contents_.variables[position].value; }

  bool frozen() const { return frozen_; }
  void set_frozen(bool frozen);

 private:
  const char* kind_;
  const char* default_key_;
  std::string name_;
  LayerContents contents_;
  bool frozen_ = false;
};

// Hears of the layers that a model's function calls. It is apart from the StateInterceptor, so that it hears
// through recompute.
class LayerListener {
 public:
  virtual void enter(const LayerCore& layer) = 0;
  // Follows each enter() that returned, also if the layer throws.
  virtual void leave() noexcept = 0;
  virtual void produced(const LayerCore& layer, std::span<const Tensor> outputs) = 0;

 protected:
  ~LayerListener() = default;
};

inline constinit thread_local LayerListener* layer_listener = nullptr;

// One run of a layer: a Call that models hear of.
class LayerCall : Pinned {
 public:
  LayerCall(const nn::Layer& layer, const Operand& x) : core_(Access::core(layer)), call_(core_.kind(), x) {
    if (listener_ != nullptr) listener_->enter(core_);
  }
  LayerCall(const nn::Layer& layer, Location where) : core_(Access::core(layer)), call_(core_.kind(), where) {
    if (listener_ != nullptr) listener_->enter(core_);
  }
  ~LayerCall() {
    if (listener_ != nullptr) listener_->leave();
  }

  const Variable& variable(std::size_t position) const { return core_.variable(position); }
  Tensor result(Tensor output) const {
    if (listener_ != nullptr) listener_->produced(core_, {&output, 1});
    return call_.result(std::move(output));
  }
  Tensors results(Tensors outputs) const {
    if (listener_ != nullptr) listener_->produced(core_, outputs);
    return outputs;
  }

 private:
  const LayerCore& core_;
  Call call_;
  LayerListener* listener_ = layer_listener;
};

}  // namespace tape::detail

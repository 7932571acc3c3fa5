#pragma once

#include <memory>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "tape/dispatch/call.h"
#include "tape/dispatch/interceptor.h"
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

struct LayerKind {
  const char* name;         // the class's
  const char* default_key;  // what models call a layer that has no name
  // The options that it has.
  bool bias = false, epsilon = false, momentum = false;
};

// What copies of a Layer share. A stock layer opens a LayerCall whenever it runs. A user's module cannot, so
// models find it through its members.
class LayerCore : Pinned, public std::enable_shared_from_this<LayerCore> {
 public:
  static constexpr LayerKind users_module{"Module", "module", true, true, true};

  LayerCore(const LayerKind& kind, nn::LayerOptions options, const LayerContents& contents = {});
  ~LayerCore() { set_frozen(false); }

  const char* kind() const { return kind_.name; }
  // A class that derives from a stock layer becomes one with the first member that it adds.
  bool is_users_module() const { return is_users_module_; }
  void mark_as_users_module() { is_users_module_ = true; }
  const nn::LayerOptions& options() const { return options_; }
  bool named() const { return !options_.name.empty(); }
  std::string key() const { return named() ? options_.name : kind_.default_key; }
  const LayerContents& contents() const { return contents_; }
  const Variable& variable(std::size_t position) const { return contents_.variables[position].value; }
  // Of a VariableCell or a LayerCore, through any nesting.
  bool holds(const void* part) const { return parts_.contains(part); }

  bool frozen() const;
  void set_frozen(bool frozen);

  NamedTensors state() const;
  // Adds to `writes` the entries of a checked state that the layer has.
  void stage_state(const NamedTensors& state, StateWrites& writes) const;

  // These two need ProcessLock::modules. A member also reaches the modules that hold this one already.
  void add_member(const std::string& name, const LayerContents& member);
  // The users' modules that added this layer, and what they call it.
  std::vector<Keyed<std::weak_ptr<LayerCore>>> modules;

 private:
  void absorb(const std::string& prefix, const LayerContents& more);

  LayerKind kind_;
  nn::LayerOptions options_;
  LayerContents contents_;
  std::unordered_set<const void*> parts_;
  std::unordered_set<std::string> keys_, member_names_;
  bool frozen_ = false;
  bool is_users_module_ = std::string_view(kind_.name) == users_module.name;
};

// Throws for an option that layers of this kind do not have, or whose value is out of range.
void check_layer_options(const LayerKind& kind, const nn::LayerOptions& options);

// One run of a layer: a Call that models hear of.
class LayerCall : Pinned {
 public:
  template <std::same_as<Operand>... Rest>
  LayerCall(const nn::Layer& layer, const Operand& x, const Rest&... rest)
      : core_(Access::core(layer)), call_(core_.kind(), x, rest...) {
    if (interceptor_ != nullptr) interceptor_->enter(core_);
  }
  LayerCall(const nn::Layer& layer, Location where) : core_(Access::core(layer)), call_(core_.kind(), where) {
    if (interceptor_ != nullptr) interceptor_->enter(core_);
  }
  ~LayerCall() {
    if (interceptor_ != nullptr) interceptor_->leave();
  }

  const Variable& variable(std::size_t position) const { return core_.variable(position); }
  const nn::LayerOptions& options() const { return core_.options(); }
  Tensor result(Tensor output) const {
    if (interceptor_ != nullptr) interceptor_->produced(core_, {&output, 1});
    return call_.result(std::move(output));
  }
  Tensors results(Tensors outputs) const {
    if (interceptor_ != nullptr) interceptor_->produced(core_, outputs);
    return outputs;
  }

 private:
  const LayerCore& core_;
  Call call_;
  Interceptor* interceptor_ = this_thread.interceptor;
};

}  // namespace tape::detail

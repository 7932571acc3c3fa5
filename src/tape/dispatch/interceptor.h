// Standing between a user's function and all that lies outside its ops: state, the host, and layers.
#pragma once

#include <span>
#include <unordered_map>

#include "tape/dispatch/state.h"

namespace tape::detail {

// While one lives it comes first in its thread's chain. What it does not override goes on to the next.
class Interceptor : Pinned {
 public:
  virtual Tensor read(const Variable& state, Reading reading) { return read_through(outer_, state, reading); }
  // The handle must last as long as the interceptor.
  virtual Tensor& claim(const Variable& state) { return claim_through(outer_, state); }
  // Comes before C++ code gets to see a tensor's elements.
  virtual void read_on_host(const Tensor& tensor) {
    if (outer_ != nullptr) outer_->read_on_host(tensor);
  }

  virtual void enter(const LayerCore& layer) {
    if (outer_ != nullptr) outer_->enter(layer);
  }
  virtual void produced(const LayerCore& layer, std::span<const Tensor> outputs) {
    if (outer_ != nullptr) outer_->produced(layer, outputs);
  }
  // Follows each enter() that returned, also if the layer throws.
  virtual void leave() noexcept {
    if (outer_ != nullptr) outer_->leave();
  }

  // Whether it has to hear of every layer, which a compiled program does not tell of.
  virtual bool lists_layers() const { return outer_ != nullptr && outer_->lists_layers(); }

  // The chain for the rules of an accumulator that was made at `birth`.
  virtual Interceptor* for_rules_of(std::uint64_t birth) {
    Interceptor* const further = outer_ != nullptr ? outer_->for_rules_of(birth) : nullptr;
    return further == outer_ ? this : further;
  }

 protected:
  enum class Chain : std::uint8_t { continues, ends };
  explicit Interceptor(Chain chain = Chain::continues)
      : outer_(chain == Chain::continues ? this_thread.interceptor : nullptr) {}
  ~Interceptor() = default;

  Interceptor* next_in_chain() const { return outer_; }
  // The observers that were born up to this are outside the function.
  std::uint64_t newest_outside() const { return newest_outside_; }
  // A for_rules_of() that hides this interceptor from accumulators outside.
  Interceptor* unless_outside(std::uint64_t birth) {
    if (birth > newest_outside_) return this;
    return outer_ != nullptr ? outer_->for_rules_of(birth) : nullptr;
  }

 private:
  Interceptor* outer_;
  std::uint64_t newest_outside_ = Tracker::newest_birth();
  ScopedValue<Interceptor*> installed_{this_thread.interceptor, this};
};

// Runs a function without effect. What it writes, it reads back, and the rest of the program never sees.
class Sandbox : public Interceptor {
 public:
  Tensor read(const Variable& state, Reading reading) override;
  Tensor& claim(const Variable& state) override;

 protected:
  using Interceptor::Interceptor;
  ~Sandbox() = default;

 private:
  std::unordered_map<std::uint64_t, Tensor> written_;  // by the state's identity
};

// Puts back all the state that was written while it lived, unless it is committed.
class Transaction final : public Interceptor {
 public:
  Transaction() = default;
  ~Transaction();

  Tensor& claim(const Variable& state) override;
  void commit() noexcept { before_.clear(); }

 private:
  // The second handle also keeps ops from writing into the buffer.
  std::unordered_map<Tensor*, std::pair<std::weak_ptr<VariableCell>, Tensor>> before_;
};

// The tensor whose elements C++ code is to see. In a vmap that may be one example of it.
Tensor readable_on_host(const Tensor& tensor);

}  // namespace tape::detail

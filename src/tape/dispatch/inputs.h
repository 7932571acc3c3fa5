#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "tape/core/tensor_impl.h"

namespace tape::detail {

using TensorList = SmallVector<Tensor, 4>;
using Specs = SmallVector<TensorSpec, 3>;

template <class T, std::size_t N>
std::span<const T> span_of(const SmallVector<T, N>& items) {
  return {items.begin(), items.end()};
}

// A set of an op's inputs. The last bit stands for all from the 32nd on.
using InputMask = std::uint32_t;
inline constexpr InputMask every_input = ~InputMask{0};
constexpr InputMask input_bit(std::size_t i) { return InputMask{1} << std::min<std::size_t>(i, 31); }
constexpr bool has_input(InputMask mask, std::size_t i) { return (mask & input_bit(i)) != 0; }

// The inputs of one op. It does not own them.
class Inputs {
 public:
  // `donors` has, for each input that was an rvalue, the handle that the op may take. It may be null.
  Inputs(Views views, Tensor* const* donors) : views_(views), donors_(donors) {}

  std::size_t size() const { return views_.size(); }
  const TensorImpl& operator[](std::size_t i) const { return static_cast<const TensorImpl&>(*views_[i]); }
  Views views() const { return views_; }
  // A new handle, which rules out reuse while it lives.
  Tensor tensor(std::size_t i) const { return share(const_cast<TensorImpl&>((*this)[i])); }
  Tensor* donor(std::size_t i) const { return donors_ != nullptr ? donors_[i] : nullptr; }
  // With a constant count, the loops over the inputs unroll.
  Inputs first(std::size_t count) const { return {views_.first(count), donors_}; }

 private:
  Views views_;
  Tensor* const* donors_;
};

// Inputs whose count is known only at run time.
class InputList {
 public:
  InputList() = default;
  explicit InputList(std::span<const Tensor> tensors) {
    for (const Tensor& tensor : tensors) add(tensor);
  }
  void add(const Tensor& tensor, Tensor* donor = nullptr) {
    views_.push_back(&impl_of(tensor));
    donors_.push_back(donor);
  }
  Inputs inputs() const { return {{views_.begin(), views_.end()}, donors_.data()}; }

 private:
  SmallVector<const View*, 6> views_;
  SmallVector<Tensor*, 6> donors_;
};

}  // namespace tape::detail

// The arguments or the results of a user's function, as one flat list.
#pragma once

#include <concepts>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tape/api/tensor.h"

namespace tape::detail {

struct Bundle {
  SmallVector<Tensor, 4> tensors;
  Dims lengths;  // of each Tensors, and -1 for each Tensor
};

template <class T>
concept OneTensor = std::convertible_to<T, Tensor>;
template <class T>
concept TensorVector = std::same_as<std::remove_cvref_t<T>, Tensors>;
// What stands for an argument or a result of type T.
template <class T>
using Bundled = std::conditional_t<OneTensor<T>, Tensor, std::remove_cvref_t<T>>;

template <class T>
void add_to_bundle(Bundle& bundle, const T& value) {
  if constexpr (OneTensor<const T&>) {
    bundle.tensors.push_back(value);
    bundle.lengths.push_back(-1);
  } else if constexpr (TensorVector<T>) {
    bundle.tensors.append(value.data(), value.data() + value.size());
    bundle.lengths.push_back(std::ssize(value));
  } else {
    static_assert(
        requires { std::tuple_size<T>::value; },
        "the function must return void, Tensor, Tensors, or a pair or tuple of them");
    std::apply([&](const auto&... parts) { (add_to_bundle(bundle, parts), ...); }, value);
  }
}

// Moves the values out of a bundle, in the order in which they went in.
class BundleReader {
 public:
  explicit BundleReader(Bundle& bundle) : tensor_(bundle.tensors.begin()), length_(bundle.lengths.begin()) {}

  template <class T>
  T take() {
    if constexpr (std::same_as<T, Tensor>) {
      ++length_;
      return std::move(*tensor_++);
    } else if constexpr (std::same_as<T, Tensors>) {
      Tensor* first = std::exchange(tensor_, tensor_ + *length_++);
      return Tensors(std::make_move_iterator(first), std::make_move_iterator(tensor_));
    } else {
      return [this]<std::size_t... i>(std::index_sequence<i...>) {
        return T{this->take<std::remove_cv_t<std::tuple_element_t<i, T>>>()...};
      }(std::make_index_sequence<std::tuple_size_v<T>>());
    }
  }

 private:
  Tensor* tensor_;
  const std::int64_t* length_;
};

// A user's function with its types erased.
using BundleFunction = Bundle (*)(void* function, Bundle arguments);

template <class F, class... Arguments>
Bundle call_with_bundle(void* function, Bundle arguments) {
  auto values = BundleReader(arguments).take<std::tuple<Arguments...>>();
  Bundle results;
  if constexpr (std::is_void_v<std::invoke_result_t<F&, Arguments...>>) {
    std::apply(*static_cast<F*>(function), std::move(values));
  } else {
    add_to_bundle(results, std::apply(*static_cast<F*>(function), std::move(values)));
  }
  return results;
}

template <class F, class... Arguments>
concept TakesBundle =
    ((OneTensor<Arguments> || TensorVector<Arguments>) && ...) && std::invocable<F&, Bundled<Arguments>...>;

// What F would give, from a `transform` that takes F's erased call and the bundled arguments.
template <class F, class Transform, class... Arguments>
auto call_through_bundles(const Transform& transform, const Arguments&... arguments) {
  using Result = std::invoke_result_t<F&, Bundled<Arguments>...>;
  Bundle given;
  (add_to_bundle(given, arguments), ...);
  Bundle results = transform(call_with_bundle<F, Bundled<Arguments>...>, std::move(given));
  if constexpr (!std::is_void_v<Result>) return BundleReader(results).take<Bundled<Result>>();
}

}  // namespace tape::detail

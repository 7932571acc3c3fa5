// vmap, and derivatives of functions with several arguments and results. docs/vmap.md has the rules.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "tape/api/trace_error.h"
#include "tape/detail/bundle.h"
#include "tape/tape.h"

namespace tape {

struct VmapOptions {
  /// One for each argument; std::nullopt shares it between the examples. No list means axis 0 of all.
  std::vector<std::optional<int>> in_axes{};
  int out_axis = 0;
};

namespace detail {

Bundle call_mapped(BundleFunction invoke, void* function, Bundle arguments, const VmapOptions& options,
                   Location where);

// Copies share the function.
template <class F>
class Mapped {
 public:
  Mapped(F function, VmapOptions options, Location where)
      : function_(std::make_shared<F>(std::move(function))), options_(std::move(options)), where_(where) {}
  // No moves, so that it is never empty.
  Mapped(const Mapped&) = default;
  Mapped& operator=(const Mapped&) = default;
  ~Mapped() = default;

  template <class... Arguments>
    requires TakesBundle<F, Arguments...>
  auto operator()(Arguments&&... arguments) const {
    return call_through_bundles<F>(
        [this](BundleFunction invoke, Bundle given) {
          return call_mapped(invoke, function_.get(), std::move(given), options_, where_);
        },
        arguments...);
  }

 private:
  std::shared_ptr<F> function_;
  VmapOptions options_;
  Location where_;
};

}  // namespace detail

/// A function for one example becomes one for a batch. Each argument is a Tensor or Tensors. F returns void,
/// Tensor, Tensors, or a pair or tuple of them.
template <class F>
auto vmap(F function, VmapOptions options = {}, detail::Location where = detail::Location::here()) {
  return detail::Mapped<F>(std::move(function), std::move(options), where);
}

// These three pass arguments that are not floats on unchanged. The derivative of such an argument or result
// is an undefined tensor, and an undefined tangent or cotangent stands for zeros.

/// The value, and one gradient for each argument.
std::pair<Tensor, Tensors> value_and_gradients(const std::function<Tensor(const Tensors&)>& scalar_valued,
                                               const Tensors& arguments);
/// The values, and the Jacobians times the tangents.
std::pair<Tensors, Tensors> jvps(const MultiFunction& function, const Tensors& arguments,
                                 const Tensors& tangents);
/// The values, and the cotangents times the Jacobians.
std::pair<Tensors, Tensors> vjps(const MultiFunction& function, const Tensors& arguments,
                                 const Tensors& cotangents);

}  // namespace tape

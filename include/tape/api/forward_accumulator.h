#pragma once

#include "tape/api/gradient_tape.h"

namespace tape {

namespace detail {
class TangentPropagator;
}

/// Forward mode: from its construction, every op of this thread that depends on a watched primal also
/// computes its derivative along the tangents. All tapes, and earlier accumulators, see those computations.
class ForwardAccumulator : detail::Pinned {
 public:
  [[nodiscard]] ForwardAccumulator(const detail::Source& primal, const Tensor& tangent);
  ~ForwardAccumulator();

  /// The tangent has the primal's shape and dtype. A primal that already has one throws.
  void watch(const detail::Source& primal, const Tensor& tangent);
  /// The derivative of a result along the tangents.
  Tensor jvp(const detail::Source& result, Unconnected unconnected = Unconnected::error);

 private:
  detail::TangentPropagator* propagator_;
};

}  // namespace tape

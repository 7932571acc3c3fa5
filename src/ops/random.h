#pragma once

#include "ops/support.h"
#include "tape/dispatch/state.h"

namespace tape::detail {

// Random values, from a generator that moves on only in commit(), so that a call which throws draws nothing.
struct Draw {
  Tensor values;
  Tensor next_position;

  Tensor commit(Rng& rng) {
    claim_state(Access::position(rng)) = std::move(next_position);
    return std::move(values);
  }
};

// The positions of `count` new generators, of shape [count, 2].
Draw draw_generators(const Tensor& position, std::int64_t count);
Draw draw_dropout(const Tensor& x, double rate, const Rng& rng);

}  // namespace tape::detail

// Does ops with their axes in another order. Each is changed where it stands, and whatever has not moved with
// it gets a view of the old shape.
#pragma once

#include "tape/compile/dataflow.h"

namespace tape::detail {

class MovePlan {
 public:
  // Empty if the node stays. For a reduction, it orders the input's axes. Only maps, conversions, Concats,
  // Pads, patches and reductions of floats can move, on the host.
  virtual Dims order(NodeId id) const = 0;
  // Whether a node that stays can do with a view. Otherwise it gets a copy in the old layout.
  virtual bool takes_strides(NodeId user, std::size_t input) const = 0;

 protected:
  ~MovePlan() = default;
};

bool move_axes(Dataflow& flow, const MovePlan& plan);

// The same cuts, of which none drops its axis.
SmallVector<Cut, 1> keeping_axes(SmallVector<Cut, 1> cuts, int rank);

}  // namespace tape::detail

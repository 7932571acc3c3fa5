#pragma once

#include <functional>

#include "tape/api/tensor.h"

namespace tape::detail::mpi {

// Packs tensors of one dtype into a few flat buckets in host memory, puts each through `change`, and unpacks
// the results on the tensors' own devices. Undefined tensors stay so. The buckets depend only on the shapes
// and dtypes, so they are the same on every rank.
Tensors through_buckets(const Tensors& tensors, const std::function<Tensor(const Tensor&)>& change);

}  // namespace tape::detail::mpi

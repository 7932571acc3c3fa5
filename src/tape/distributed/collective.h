// The collectives as differentiable ops.
#pragma once

#include "tape/api/tensor.h"
#include "tape/distributed/communicator.h"

namespace tape::detail::mpi {

// Each is linear over the tensors of all ranks together. The first two are their own transposes, and the
// others are each other's, in pairs.
enum class Exchange : std::uint8_t { all_reduce, average, all_gather, reduce_scatter, broadcast, reduce };

Tensor exchange(const std::shared_ptr<Communicator>& communicator, Exchange kind, const Tensor& x,
                std::int64_t root = 0);

void check_root(const Communicator& communicator, std::int64_t root);

}  // namespace tape::detail::mpi

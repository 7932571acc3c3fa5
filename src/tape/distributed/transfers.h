// The collectives on tensors in host memory, once the ranks have agreed. The caller keeps them off its tapes.
//
// MPI only moves bytes, and each element is summed by one rank with tape's own kernel. MPI_Allreduce promises
// neither the same bits on every rank, nor 16-bit floats, nor integers that wrap.
#pragma once

#include "tape/api/tensor.h"
#include "tape/core/kernel_options.h"
#include "tape/distributed/communicator.h"

namespace tape::detail::mpi {

Tensor broadcast_from(Communicator& communicator, const Tensor& x, int root);
Tensor gather_from_all(Communicator& communicator, const Tensor& x);
// Rank r gets the reduction, over the ranks, of their `rows[r]`.
Tensor reduce_own_row(Communicator& communicator, Reduction reduction, const Tensor& rows);
Tensor reduce_on_all(Communicator& communicator, Reduction reduction, const Tensor& x);

}  // namespace tape::detail::mpi

// Gives every rank the mean of all ranks' gradients.
#pragma once

#include <memory>

#include "tape/autodiff/row_gradients.h"
#include "tape/distributed/communicator.h"

namespace tape::detail::mpi {

Tensors average(const std::shared_ptr<Communicator>& communicator, const Tensors& gradients);

// For minimize(). A table's gradient travels as its rows, unless some rank has a whole one.
void average_with_rows(const std::shared_ptr<Communicator>& communicator, const Variables& variables,
                       TensorList& gradients, std::vector<RowGradient>& of_tables);

}  // namespace tape::detail::mpi

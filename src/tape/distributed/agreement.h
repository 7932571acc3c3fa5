// Before any data moves, the ranks compare what they are about to do. An argument is checked only after that,
// so that every rank throws, and none is left waiting.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tape/api/tensor.h"
#include "tape/core/view.h"
#include "tape/distributed/communicator.h"

namespace tape::detail::mpi {

// A shape and dtype for each tensor, or nothing for an undefined one. Devices may differ between ranks.
using Specs = std::vector<std::optional<TensorSpec>>;

// Throws InvalidArgument unless all ranks name the same `call`, with as many tensors, and the defined tensors
// at each position are alike. Gives what those are like.
Specs agree(Communicator& communicator, const std::string& call, std::span<const Tensor> tensors);

}  // namespace tape::detail::mpi

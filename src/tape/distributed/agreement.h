// Before any data moves, the ranks compare what they are about to do. An argument is checked only after that,
// so that every rank throws, and none is left waiting.
#pragma once

#include <memory>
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
using RowCounts = std::vector<std::int64_t>;

Specs specs_of(std::span<const Tensor> tensors);

struct Request {
  std::string call;
  Specs specs{};
  RowCounts row_counts{};          // may differ between ranks
  bool is_compiled = false;        // then the rank cannot adapt to what the others have
  std::int64_t undone_round = -1;  // agree() fills it in
};

struct Agreement {
  Specs specs;                        // defined where any rank's is
  std::vector<RowCounts> row_counts;  // of each rank
};

// Throws InvalidArgument unless all ranks name the same call, with as many tensors, and the defined tensors
// at each position are alike.
Agreement agree(Communicator& communicator, Request own);

// Ranks trace at different times, so a trace must not communicate. There this takes the others to be like
// this rank, and each run of the program checks that.
Agreement agree_when_run(const std::shared_ptr<Communicator>& communicator, Request own);

}  // namespace tape::detail::mpi

// A table that was only gathered from needs no gradient of its own size. Its gathers are taken out of the
// backward pass, and the gradients of their results are the answer.
#pragma once

#include <vector>

#include "tape/autodiff/prepare_backprop.h"

namespace tape::detail {

// The gradient is 0, but that values[i] is added to row rows[i]. Rows may repeat.
struct RowGradient {
  std::size_t source;
  Tensor rows;    // int64, with one axis
  Tensor values;  // in the compute dtype
};

// Which sources would rather have a RowGradient, and those that got one.
struct RowRequest {
  SmallVector<std::int64_t, 8> row_limits;  // for each source: it must have had fewer rows looked up
  std::vector<RowGradient> answers{};
};

class RowLookups {
 public:
  // Null sources are skipped.
  RowLookups(BackpropPlan& plan, const Slots& sources, std::span<const std::int64_t> row_limits);

  bool answers(std::size_t source) const;
  // After the sweep.
  std::vector<RowGradient> gradients() const;

 private:
  struct Table {
    std::size_t source;
    const Slot* slot;
    std::vector<Entry*> gathers{};
    Tensors rows{};  // of each
    std::int64_t row_count = 0;
    bool has_other_uses = false;
  };

  void find_tables(const BackpropPlan& plan, const Slots& sources, std::span<const std::int64_t> row_limits);

  std::vector<Table> tables_;
};

}  // namespace tape::detail

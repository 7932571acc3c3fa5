// Rows of a Jacobian that share no column can share a backward pass (Curtis, Powell and Reid, 1974).
#pragma once

#include "tape/autodiff/dependence.h"

namespace tape::detail {

class RowGroups {
 public:
  // Makes as few groups as the ranges allow.
  explicit RowGroups(std::vector<Dependence> rows);

  std::int64_t count() const { return count_; }
  // The group of each row.
  Tensor labels(Device device) const;
  // Takes each group's sum of rows, as [groups, 1, columns], to [rows, 1, columns].
  Tensor spread(const Tensor& sums) const;

 private:
  std::vector<Dependence> rows_;
  std::vector<std::int64_t> groups_;
  std::int64_t count_ = 0;
};

}  // namespace tape::detail

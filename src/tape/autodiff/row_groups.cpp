#include "tape/autodiff/row_groups.h"

#include <numeric>
#include <queue>

#include "ops/support.h"

namespace tape::detail {

// From left to right, each row joins the group that ends first, if that has ended.
RowGroups::RowGroups(std::vector<Dependence> rows) : rows_(std::move(rows)), groups_(rows_.size()) {
  std::vector<std::size_t> order(rows_.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t row) { return rows_[row].first; });
  using GroupEnd = std::pair<std::int32_t, std::int64_t>;
  std::priority_queue<GroupEnd, std::vector<GroupEnd>, std::greater<>> ends;
  for (const std::size_t row : order) {
    if (ends.empty() || ends.top().first >= rows_[row].first) ends.emplace(-1, count_++);
    groups_[row] = ends.top().second;
    ends.pop();
    ends.emplace(rows_[row].last, groups_[row]);
  }
}

Tensor RowGroups::labels(Device device) const {
  const DeviceScope scope(device);
  return from_span(groups_, {std::ssize(groups_)});
}

Tensor RowGroups::spread(const Tensor& sums) const {
  const std::int64_t rows = std::ssize(rows_);
  const std::int64_t columns = sums.dim(-1);
  std::vector<std::int64_t> from, to;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t column = rows_[row].first; column <= rows_[row].last; ++column) {
      from.push_back(groups_[row] * columns + column);
      to.push_back(row * columns + column);
    }
  }
  const DeviceScope scope(sums.device());
  const Tensor values = gather(reshape(sums, {-1}), from_span(from, {std::ssize(from)}));
  const Tensor none = filled(spec_of(sums).with(Shape{rows * columns}), 0);
  return reshape(scatter_update(none, from_span(to, {std::ssize(to)}), values), {rows, 1, columns});
}

}  // namespace tape::detail

#include "tape/dispatch/batch.h"

#include "tape/api/ops.h"

namespace tape::detail {

void Batch::map(std::size_t i) {
  if (is_mapped(i)) return;
  replace(i, broadcast_to((*this)[i], shape_of_all((*this)[i].shape())));
  items_[i].mapped = true;
}

void Batch::map_all() {
  for (std::size_t i = 0; i < items_.size(); ++i) map(i);
}

void Batch::raise_rank(std::size_t i, int rank) {
  const Tensor& input = (*this)[i];
  if (!is_mapped(i) || input.rank() > rank) return;
  Dims extents = {size_};
  extents.resize(rank + 2 - input.rank(), 1);
  replace(i, reshape(input, joined(std::move(extents), dims_from(input.shape(), 1))));
}

InputList Batch::list() {
  InputList inputs;
  for (Item& item : items_) {
    Tensor& input = item.given != nullptr ? *item.given : item.own;
    inputs.add(input, item.donated ? &input : nullptr);
  }
  return inputs;
}

TensorList batch_as_leading_axis(Batch& batch) {
  batch.map_all();
  return batch.run_same_op();
}

}  // namespace tape::detail

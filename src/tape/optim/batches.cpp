#include "tape/api/batches.h"

#include "ops/support.h"

namespace tape {

Batches::Batches(Tensors tensors, detail::Integer batch_size, detail::Location where)
    : tensors_(std::move(tensors)), batch_size_(batch_size) {
  using namespace detail;
  const Call call("Batches", where);
  check_count("the batch size", batch_size_);
  if (tensors_.empty()) fail("needs at least one tensor");
  for (const Tensor& tensor : tensors_) {
    if (tensor.rank() == 0) fail("a scalar has no rows");
    if (tensor.dim(0) != tensors_[0].dim(0))
      fail("shapes {} and {} must have the same count of rows", tensors_[0].shape(), tensor.shape());
  }
}

Batches::Batches(Tensors tensors, detail::Integer batch_size, Rng& rng, detail::Location where)
    : Batches(std::move(tensors), batch_size, where) {
  const detail::Call call("Batches", where);
  const DeviceScope beside_data(tensors_[0].device());
  order_ = rng.permutation(tensors_[0].dim(0));
}

std::int64_t Batches::size() const {
  const std::int64_t rows = tensors_.empty() ? 0 : tensors_[0].dim(0);
  return rows == 0 ? 0 : (rows - 1) / batch_size_ + 1;
}

Tensors Batches::operator[](detail::Integer index) const {
  using namespace detail;
  const Call call("Batches");
  if (index < 0 || index >= size())
    fail<IndexError>("index {} is out of range for {} batches", index, size());
  const std::int64_t first = index * batch_size_;
  const std::int64_t last = first + std::min(batch_size_, tensors_[0].dim(0) - first);
  Tensors batch;
  for (const Tensor& tensor : tensors_) {
    batch.push_back(order_.defined() ? gather(tensor, slice(order_, 0, first, last).to(tensor.device()))
                                     : slice(tensor, 0, first, last));
  }
  return batch;
}

}  // namespace tape

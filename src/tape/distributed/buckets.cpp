#include "tape/distributed/buckets.h"

#include <map>

#include "ops/support.h"

namespace tape::detail::mpi {
namespace {

// Enough to hide a collective's latency, and small beside the memory of a model that needs several.
constexpr std::int64_t bucket_bytes = std::int64_t{1} << 24;

// The positions of the tensors in each bucket. A larger tensor has one to itself.
std::vector<std::vector<std::size_t>> plan_buckets(const Tensors& tensors) {
  struct Open {
    std::size_t bucket;
    std::int64_t bytes;
  };
  std::vector<std::vector<std::size_t>> buckets;
  std::map<DType, Open> newest;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].defined()) continue;
    const TensorImpl& tensor = impl_of(tensors[i]);
    if (!newest.contains(tensor.dtype) || tensor.bytes() > bucket_bytes - newest[tensor.dtype].bytes) {
      newest[tensor.dtype] = {buckets.size(), 0};
      buckets.emplace_back();
    }
    Open& open = newest[tensor.dtype];
    buckets[open.bucket].push_back(i);
    open.bytes += tensor.bytes();
  }
  return buckets;
}

}  // namespace

Tensors through_buckets(const Tensors& tensors, const std::function<Tensor(const Tensor&)>& change) {
  Tensors results(tensors.size());
  for (const std::vector<std::size_t>& members : plan_buckets(tensors)) {
    Tensors pieces;
    for (const std::size_t i : members)
      pieces.push_back(reshape(tensors[i].to(Device::cpu()), {tensors[i].size()}));
    const Tensor bucket = change(pieces.size() == 1 ? pieces[0] : concat(pieces, 0));
    std::int64_t start = 0;
    for (const std::size_t i : members) {
      const Tensor& like = tensors[i];
      results[i] = reshape(slice(bucket, 0, start, start + like.size()), like.shape()).to(like.device());
      start += like.size();
    }
  }
  return results;
}

}  // namespace tape::detail::mpi

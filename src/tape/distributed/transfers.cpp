#include "tape/distributed/transfers.h"

#include "ops/support.h"

namespace tape::detail::mpi {
namespace {

Tensor dense(const Tensor& x) { return impl_of(x).dense ? x : copy_of(impl_of(x), x.dtype()); }

}  // namespace

Tensor broadcast_from(Communicator& communicator, const Tensor& x, int root) {
  Tensor result = communicator.rank() == root ? dense(x) : allocate(spec_of(x));
  communicator.broadcast(impl_of(result).data, impl_of(result).bytes(), root);
  return result;
}

Tensor gather_from_all(Communicator& communicator, const Tensor& x) {
  Dims extents = {communicator.size()};
  for (const std::int64_t extent : x.shape()) extents.push_back(extent);
  Tensor rows = allocate(spec_of(x).with(extents));
  const View own_row = impl_of(rows).sliced(0, communicator.rank(), 1).without_axis(0);
  backend_for(Device::cpu()).copy(impl_of(x), own_row);
  communicator.all_gather(impl_of(rows).data, own_row.bytes());
  return rows;
}

Tensor reduce_own_row(Communicator& communicator, Reduction reduction, const Tensor& rows) {
  const Tensor sent = dense(rows);
  const Tensor received = allocate(spec_of(rows));
  communicator.all_to_all(impl_of(sent).data, impl_of(received).data,
                          impl_of(sent).bytes() / communicator.size());
  return reduction == Reduction::mean ? mean(received, 0) : sum(received, 0);
}

Tensor reduce_on_all(Communicator& communicator, Reduction reduction, const Tensor& x) {
  const std::int64_t share = divide_up(x.size(), communicator.size());
  const std::int64_t padded = share * communicator.size();
  Tensor flat = reshape(x, {x.size()});
  if (padded > x.size()) flat = pad(flat, {{0, padded - x.size()}});
  const Tensor own = reduce_own_row(communicator, reduction, reshape(flat, {communicator.size(), share}));
  return reshape(slice(reshape(gather_from_all(communicator, own), {padded}), 0, 0, x.size()), x.shape());
}

}  // namespace tape::detail::mpi

#include "ops/support.h"
#include "tape/dispatch/state.h"
#include "tape/distributed.h"
#include "tape/distributed/agreement.h"
#include "tape/distributed/buckets.h"
#include "tape/distributed/collective.h"
#include "tape/distributed/transfers.h"

namespace tape::distributed {

using namespace detail;
using mpi::Exchange;

World::World() {
  const Call call("World");
  communicator_ = mpi::Communicator::join();
}

World::~World() = default;

int World::rank() const { return communicator_->rank(); }
int World::size() const { return communicator_->size(); }

// None of these three is audited by CheckNumerics: another rank's NaN is no fault of the call.
Tensor World::all_reduce(Operand x) const {
  const Call call("all_reduce", Access::where(x));
  return mpi::exchange(communicator_, Exchange::all_reduce, tensor_of(x));
}

Tensor World::all_gather(Operand x) const {
  const Call call("all_gather", Access::where(x));
  return mpi::exchange(communicator_, Exchange::all_gather, tensor_of(x));
}

Tensor World::broadcast(Operand x, Integer root) const {
  const Call call("broadcast", Access::where(x));
  return mpi::exchange(communicator_, Exchange::broadcast, tensor_of(x), root);
}

void World::broadcast_variables(const Variables& variables, Integer root, Location where) const {
  const Call call("broadcast_variables", where);
  const NoRecording unrecorded;
  Tensors values(variables.begin(), variables.end());
  mpi::agree(*communicator_, fmt::format("broadcast_variables with root {}", printable(root)), values);
  mpi::check_root(*communicator_, root);
  values = communicator_->in_step([&] {
    return mpi::through_buckets(values, [&](const Tensor& bucket) {
      return mpi::broadcast_from(*communicator_, bucket, static_cast<int>(root));
    });
  });
  // The copies out of the buckets can fail, so they all come before the first assignment.
  for (Tensor& value : values) value = stored_form(value);
  for (std::size_t i = 0; i < values.size(); ++i) Variable(variables[i]).assign(values[i]);
}

Tensors World::average_gradients(const Tensors& gradients, Location where) const {
  const Call call("average_gradients", where);
  const mpi::Specs specs = mpi::agree(*communicator_, "average_gradients", gradients);
  for (const auto& spec : specs) {
    if (spec) require_float(spec->dtype);
  }
  const auto example = std::ranges::find_if(gradients, &Tensor::defined);
  const Device device = example != gradients.end() ? example->device() : default_device();
  Tensors complete = gradients;
  for (std::size_t i = 0; i < complete.size(); ++i) {
    if (specs[i] && !complete[i].defined())
      complete[i] = constant(0, {specs[i]->shape, specs[i]->dtype, device});
  }
  return mpi::through_buckets(complete, [&](const Tensor& bucket) {
    return mpi::exchange(communicator_, Exchange::average, bucket);
  });
}

}  // namespace tape::distributed

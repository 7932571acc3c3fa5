#include "ops/support.h"
#include "tape/dispatch/state.h"
#include "tape/distributed.h"
#include "tape/distributed/agreement.h"
#include "tape/distributed/buckets.h"
#include "tape/distributed/collective.h"
#include "tape/distributed/gradients.h"
#include "tape/optim/optimizer_core.h"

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
  mpi::agree_when_run(communicator_, {fmt::format("broadcast_variables with root {}", printable(root)),
                                      mpi::specs_of(values)});
  if (values.empty()) mpi::check_root(*communicator_, root);  // otherwise the exchanges do
  values = mpi::through_buckets(values, [&](const Tensor& bucket) {
    return mpi::exchange(communicator_, Exchange::broadcast, bucket, root);
  });
  // The copies out of the buckets can fail, so they all come before the first assignment.
  for (Tensor& value : values) value = stored_form(value);
  for (std::size_t i = 0; i < values.size(); ++i) Variable(variables[i]).assign(values[i]);
}

Tensors World::average_gradients(const Tensors& gradients, Location where) const {
  const Call call("average_gradients", where);
  return mpi::average(communicator_, gradients);
}

Tensor World::minimize(optim::Optimizer& optimizer, const std::function<Tensor()>& loss) const {
  return Access::core(optimizer).minimize(
      loss, [&](TensorList& gradients, std::vector<RowGradient>& of_tables) {
        mpi::average_with_rows(communicator_, optimizer.variables(), gradients, of_tables);
      });
}

}  // namespace tape::distributed

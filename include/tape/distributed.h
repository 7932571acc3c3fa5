// Data-parallel training over MPI, in the library tape::distributed.
#pragma once

#include <functional>
#include <memory>

#include "tape/tape.h"

namespace tape {

namespace detail::mpi {
class Communicator;
}

namespace distributed {

/// The ranks of MPI_COMM_WORLD. Every rank makes the same calls in the same order, from one thread at a time,
/// and gets the same bits. If ranks disagree on the call, a root, a count, a shape or a dtype, all of them
/// get InvalidArgument and can go on. CUDA tensors pass through host memory.
class World : detail::Pinned {
 public:
  /// Starts MPI, unless the application has. If that was granted less than MPI_THREAD_SERIALIZED, only the
  /// thread that started it may use a World. Ranks on one host divide its CPUs between them, except where
  /// TAPE_NUM_THREADS or set_num_threads() has chosen a count.
  World();
  /// The last World of a process waits for the other ranks, and ends MPI if a World started it. Ranks that
  /// are still making calls get InvalidArgument.
  ~World();

  int rank() const;
  int size() const;

  /// The sum over the ranks. It and the next two are differentiable: each rank gets the gradient of the sum
  /// of all ranks' losses, so every rank must take part in the backward pass.
  Tensor all_reduce(Operand x) const;
  /// Every rank's tensor, stacked along a new axis 0.
  Tensor all_gather(Operand x) const;
  /// The root's tensor. The other ranks pass one of the same shape and dtype.
  Tensor broadcast(Operand x, detail::Integer root = 0) const;

  /// Assigns the root's values, all or nothing.
  void broadcast_variables(const Variables& variables, detail::Integer root = 0,
                           detail::Location where = detail::Location::here()) const;
  /// The mean of each gradient over the ranks. One that is undefined on some ranks counts as zero there, and
  /// one that is undefined on all stays so.
  Tensors average_gradients(const Tensors& gradients,
                            detail::Location where = detail::Location::here()) const;
  /// optimizer.minimize(loss), by the mean of all ranks' gradients. A table that was only gathered from sends
  /// just those rows. Returns this rank's loss.
  Tensor minimize(optim::Optimizer& optimizer, const std::function<Tensor()>& loss) const;

 private:
  std::shared_ptr<detail::mpi::Communicator> communicator_;
};

}  // namespace distributed
}  // namespace tape

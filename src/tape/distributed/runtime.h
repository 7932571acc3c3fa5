// Starts and ends MPI, and knows which threads may call it.
#pragma once

#include <future>
#include <thread>

#include "tape/api/runtime.h"

namespace tape::detail::mpi {

// Throws unless the status is MPI_SUCCESS.
void check(int status);
bool has_ended();

// MPI must end on the thread that started it, but a World may end on any, also after its first thread is
// gone. So where the application has not started MPI, a thread of our own does both, and sleeps in between.
class Runtime : Pinned {
 public:
  Runtime();
  // Leaves MPI running.
  ~Runtime();

  // Throws if MPI's level of thread support forbids calls from this thread.
  void check_thread() const;
  // Does nothing to the application's MPI.
  void end();

 private:
  void start();
  void release_keeper(bool ends_mpi);

  std::thread keeper_;
  std::promise<bool> ends_mpi_;
  int thread_level_ = 0;
};

}  // namespace tape::detail::mpi

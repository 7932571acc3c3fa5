#include "tape/distributed/runtime.h"

#include <mpi.h>

#include <array>

#include "tape/core/fail.h"

namespace tape::detail::mpi {

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail<Error>("MPI failed: {}", std::string_view(text.data(), length));
}

bool has_ended() {
  int ended = 0;
  MPI_Finalized(&ended);
  return ended != 0;
}

Runtime::Runtime() {
  if (has_ended()) fail<Error>("MPI has ended, and cannot start twice in a process; keep one World alive");
  int started = 0;
  check(MPI_Initialized(&started));
  started != 0 ? check(MPI_Query_thread(&thread_level_)) : start();
}

Runtime::~Runtime() { release_keeper(false); }

void Runtime::start() {
  std::promise<int> started;
  std::future<int> outcome = started.get_future();
  keeper_ = std::thread([this, started = std::move(started), ends_mpi = ends_mpi_.get_future()]() mutable {
    started.set_value(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_level_));
    if (ends_mpi.get() && !has_ended()) MPI_Finalize();
  });
  const int status = outcome.get();
  if (status == MPI_SUCCESS && thread_level_ >= MPI_THREAD_SERIALIZED) return;
  release_keeper(status == MPI_SUCCESS);
  check(status);
  fail<Error>(
      "this MPI does not grant MPI_THREAD_SERIALIZED; call MPI_Init yourself before making a World, and use "
      "that "
      "on the same thread");
}

void Runtime::check_thread() const {
  if (thread_level_ >= MPI_THREAD_SERIALIZED) return;
  int is_main = 0;
  check(MPI_Is_thread_main(&is_main));
  if (is_main == 0) {
    fail<Error>(
        "only the thread that started MPI may call it; for others, ask MPI_Init_thread for "
        "MPI_THREAD_SERIALIZED");
  }
}

void Runtime::end() { release_keeper(true); }

void Runtime::release_keeper(bool ends_mpi) {
  if (!keeper_.joinable()) return;
  ends_mpi_.set_value(ends_mpi);
  keeper_.join();
}

}  // namespace tape::detail::mpi

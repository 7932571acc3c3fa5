// Moves bytes between ranks. Only its source file and runtime.cpp know MPI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "tape/distributed/runtime.h"

namespace tape::detail::mpi {

class Communicator : Pinned {
 public:
  // The one that the process's Worlds share.
  static std::shared_ptr<Communicator> join();
  ~Communicator();

  int rank() const { return rank_; }
  int size() const { return size_; }
  // How many calls of compare() have ended, which is the same on every rank.
  std::int64_t rounds() const { return rounds_; }

  // A compiled call has thrown after a collective, so this rank may lack a step that the others have taken.
  void note_undone_call() { undone_in_round_ = rounds_; }
  // The round of that, once, or else -1.
  std::int64_t take_undone_round() { return std::exchange(undone_in_round_, -1); }

  // Gives nothing if all ranks pass the same text, and otherwise each rank's. The text must not be empty.
  // Every collective starts here, so this is where a rank learns that another has left, and throws.
  std::vector<std::string> compare(const std::string& text);
  // Runs the part of a collective that follows compare(). If that throws, the other ranks are left in the
  // middle of it, and all that can release them is the end of this process.
  template <class Action>
  auto in_step(Action action) try {
    return action();
  } catch (...) {
    out_of_step_ = true;
    throw;
  }

  // A buffer of `blocks` holds one block of `bytes` for each rank.
  void broadcast(std::byte* data, std::int64_t bytes, int root);
  // Fills in the other ranks' blocks.
  void all_gather(std::byte* blocks, std::int64_t bytes);
  // Sends each rank its block, and receives a block from each.
  void all_to_all(const std::byte* blocks, std::byte* received, std::int64_t bytes);

 private:
  struct Handle;
  Communicator();
  std::vector<std::string> gather_if_different(const std::string& text);

  Runtime runtime_;
  std::unique_ptr<Handle> handle_;
  int rank_ = 0, size_ = 1;
  std::int64_t rounds_ = 0, undone_in_round_ = -1;
  int departed_rank_ = -1;
  bool out_of_step_ = false;
};

}  // namespace tape::detail::mpi

#include "tape/distributed/communicator.h"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <vector>

#include "tape/core/cpu_share.h"
#include "tape/core/fail.h"

namespace tape::detail::mpi {
namespace {

// MPI counts in int, so longer data goes in pieces.
constexpr std::int64_t piece_bytes = std::int64_t{1} << 23;

// Calls transfer(offset, type) for each piece of a block. Items of the type lie a whole block apart.
template <class Transfer>
void for_each_piece(std::int64_t block_bytes, Transfer transfer) {
  for (std::int64_t offset = 0; offset < block_bytes; offset += piece_bytes) {
    MPI_Datatype piece{};
    MPI_Datatype spaced{};
    check(
        MPI_Type_contiguous(static_cast<int>(std::min(piece_bytes, block_bytes - offset)), MPI_BYTE, &piece));
    check(MPI_Type_create_resized(piece, 0, static_cast<MPI_Aint>(block_bytes), &spaced));
    check(MPI_Type_commit(&spaced));
    const int status = transfer(offset, spaced);
    MPI_Type_free(&spaced);
    MPI_Type_free(&piece);
    check(status);
  }
}

// A launcher may have bound the ranks to CPUs of their own, to sockets, or not at all.
void share_host(MPI_Comm world) {
  MPI_Comm host{};
  int neighbours = 1;
  check(MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
  check(MPI_Comm_size(host, &neighbours));
  const CpuSet own = allowed_cpus();
  std::vector<CpuSet> all(neighbours);
  check(MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, host));
  const auto rivals = std::ranges::count_if(all, [&](const CpuSet& other) { return (other & own).any(); });
  check(MPI_Comm_free(&host));
  share_cpus(std::max(static_cast<int>(rivals), 1), neighbours);
}

}  // namespace

struct Communicator::Handle {
  MPI_Comm world{};
};

std::shared_ptr<Communicator> Communicator::join() {
  static std::mutex mutex;
  static std::weak_ptr<Communicator> current;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Communicator> communicator = current.lock();
  if (communicator) {
    communicator->runtime_.check_thread();
    return communicator;
  }
  // A forked child that exits must not say goodbye in its parent's name.
  const auto end_in_own_process = [process = getpid()](const Communicator* ending) {
    if (getpid() == process) delete ending;
  };
  current = communicator = std::shared_ptr<Communicator>(new Communicator, end_in_own_process);
  return communicator;
}

Communicator::Communicator() : handle_(std::make_unique<Handle>()) {
  runtime_.check_thread();
  // A duplicate keeps our messages and our error handler apart from the application's.
  check(MPI_Comm_dup(MPI_COMM_WORLD, &handle_->world));
  check(MPI_Comm_set_errhandler(handle_->world, MPI_ERRORS_RETURN));
  check(MPI_Comm_rank(handle_->world, &rank_));
  check(MPI_Comm_size(handle_->world, &size_));
  share_host(handle_->world);
}

// Returning early leaves MPI running, so the launcher ends the whole job when this process exits.
Communicator::~Communicator() {
  if (has_ended() || out_of_step_) return;
  try {
    // An empty text says goodbye to any rank that is waiting in a collective.
    if (departed_rank_ < 0) gather_if_different("");
  } catch (const std::exception&) {
    return;
  }
  MPI_Comm_free(&handle_->world);
  runtime_.end();
}

std::vector<std::string> Communicator::gather_if_different(const std::string& text) {
  // The complement's maximum is the minimum's complement. Halving suits any MPI's idea of signedness.
  const auto hash = static_cast<std::int64_t>(std::hash<std::string>()(text) / 2);
  std::array<std::int64_t, 2> extremes = {hash, ~hash};
  check(MPI_Allreduce(MPI_IN_PLACE, extremes.data(), 2, MPI_INT64_T, MPI_MAX, handle_->world));
  if (extremes[0] == ~extremes[1]) return {};

  std::vector<std::int64_t> lengths(size_, std::ssize(text));
  all_gather(reinterpret_cast<std::byte*>(lengths.data()), sizeof(std::int64_t));
  const std::int64_t longest = std::ranges::max(lengths);
  std::string padded(longest * size_, '\0');
  text.copy(padded.data() + longest * rank_, text.size());
  all_gather(reinterpret_cast<std::byte*>(padded.data()), longest);
  std::vector<std::string> texts(size_);
  for (int rank = 0; rank < size_; ++rank) texts[rank] = padded.substr(longest * rank, lengths[rank]);
  return texts;
}

std::vector<std::string> Communicator::compare(const std::string& text) {
  if (has_ended()) fail<Error>("the application has ended MPI");
  runtime_.check_thread();
  if (out_of_step_)
    fail<Error>("an earlier collective failed on this rank part of the way, so the job must end");
  if (departed_rank_ < 0) {
    std::vector<std::string> texts = in_step([&] { return gather_if_different(text); });
    ++rounds_;
    const auto goodbye = std::ranges::find(texts, "");
    if (goodbye == texts.end()) return texts;
    departed_rank_ = static_cast<int>(goodbye - texts.begin());
  }
  fail("rank {} has left: it failed, or made fewer calls than rank {}", departed_rank_, rank_);
}

void Communicator::broadcast(std::byte* data, std::int64_t bytes, int root) {
  for_each_piece(bytes, [&](std::int64_t offset, MPI_Datatype piece) {
    return MPI_Bcast(data + offset, 1, piece, root, handle_->world);
  });
}

void Communicator::all_gather(std::byte* blocks, std::int64_t bytes) {
  for_each_piece(bytes, [&](std::int64_t offset, MPI_Datatype piece) {
    return MPI_Allgather(MPI_IN_PLACE, 1, piece, blocks + offset, 1, piece, handle_->world);
  });
}

void Communicator::all_to_all(const std::byte* blocks, std::byte* received, std::int64_t bytes) {
  for_each_piece(bytes, [&](std::int64_t offset, MPI_Datatype piece) {
    return MPI_Alltoall(blocks + offset, 1, piece, received + offset, 1, piece, handle_->world);
  });
}

}  // namespace tape::detail::mpi

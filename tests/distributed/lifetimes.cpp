// What happens as Worlds and ranks start and end. MPI starts once in a process, so each scenario is a job.
#include <mpi.h>
#include <sys/wait.h>
#include <tape/compile.h>
#include <tape/distributed.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <optional>
#include <thread>

using namespace tape;
using distributed::World;

namespace {

void expect(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("expected that " + what);
}

template <class Exception>
void expect_error(const std::function<void()>& action, const std::string& words) {
  std::string message = "nothing";
  try {
    action();
  } catch (const Exception& error) {
    message = error.what();
  }
  expect(message.find(words) != std::string::npos, "'" + words + "' is thrown, not " + message);
}

bool mpi_has_ended() {
  int ended = 0;
  MPI_Finalized(&ended);
  return ended != 0;
}

void expect_working(const World& world) {
  expect(world.all_reduce(1).item<int>() == world.size(), "every rank is counted");
}

void own_mpi() {
  GradientTape tape;
  const Variable x(tensor(1));
  Tensor total;
  Function compiled;
  {
    const World world;
    compiled = compile([&](const Tensor& v) { return world.all_reduce(v); });
    compiled(tensor(1));
    if (world.rank() == 0) expect(World().size() == world.size(), "a second World joins the first");
    expect_working(world);
    total = world.all_reduce(x);
  }
  expect(mpi_has_ended(), "the last World ends MPI");
  expect_error<GradientError>([&] { tape.gradient(total, x); }, "World has ended");
  expect_error<Error>([&] { compiled(tensor(2)); }, "World has ended");
  expect_error<Error>([] { const World again; }, "cannot start twice");
}

void applications_mpi() {
  MPI_Init(nullptr, nullptr);
  expect_working(World());
  expect(!mpi_has_ended(), "MPI is left running");
  const World world;
  expect_working(world);
  MPI_Finalize();
  expect_error<Error>([&] { world.all_reduce(1); }, "ended MPI");
}

// MPI's profiling interface lets this program stand between tape and the library.
std::thread::id starter, ender;
int highest_level = MPI_THREAD_MULTIPLE;

void other_threads() {
  std::optional<World> world;
  std::thread([&] { world.emplace(); }).join();
  expect_working(*world);
  std::thread([&] { expect_working(*world); }).join();
  world.reset();
  expect(mpi_has_ended() && ender == starter, "MPI ends on the thread that started it");
}

void funneled_application() {
  highest_level = MPI_THREAD_FUNNELED;
  int granted = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &granted);
  const auto refused_elsewhere = [](const std::function<void()>& action) {
    std::thread([&] { expect_error<Error>(action, "only the thread that started MPI"); }).join();
  };
  refused_elsewhere([] { const World world; });
  {
    const World world;
    refused_elsewhere([&] { world.all_reduce(1); });
    refused_elsewhere([] { const World second; });
    expect_working(world);
  }
  MPI_Finalize();
}

void too_few_threads_granted() {
  highest_level = MPI_THREAD_FUNNELED;
  expect_error<Error>([] { const World world; }, "does not grant MPI_THREAD_SERIALIZED");
  expect(mpi_has_ended(), "MPI is not left running");
}

void child_exits() {
  static const World world;
  if (world.rank() == 1) {
    const pid_t child = fork();
    if (child == 0) std::exit(0);
    waitpid(child, nullptr, 0);
  }
  expect_working(world);
}

void rank_throws() {
  expect_error<Error>(
      [] {
        const World world;
        if (world.rank() == 1) throw Error("rank 1 has left");
        expect_error<InvalidArgument>([&] { world.average_gradients({ones({2})}); }, "rank 1 has left");
        world.all_reduce(1);
      },
      "rank 1 has left");
}

void rank_is_killed() {
  const World world;
  if (world.rank() == 1) {
    std::cout << "about to be killed\n" << std::flush;
    std::raise(SIGKILL);
  }
  world.all_reduce(1);
  std::cout << "went on alone\n";
}

// The ranks are not bound, so each starts with all the CPUs.
void shared_cpus() {
  unsetenv("TAPE_NUM_THREADS");
  const int before = num_threads();
  const World world;
  expect(num_threads() == std::max(before / world.size(), 1), "the ranks divide the CPUs");
}

void chosen_threads() {
  setenv("TAPE_NUM_THREADS", "6", 1);
  const World world;
  expect(num_threads() == 6, "TAPE_NUM_THREADS holds");
  set_num_threads(5);
  expect(num_threads() == 5, "set_num_threads holds");
}

}  // namespace

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  starter = std::this_thread::get_id();
  return PMPI_Init_thread(argc, argv, std::min(required, highest_level), provided);
}

int MPI_Finalize() {
  ender = std::this_thread::get_id();
  return PMPI_Finalize();
}

int main(int argc, char** argv) try {
  const std::map<std::string, void (*)()> scenarios = {{"own_mpi", own_mpi},
                                                       {"applications_mpi", applications_mpi},
                                                       {"rank_throws", rank_throws},
                                                       {"rank_is_killed", rank_is_killed},
                                                       {"shared_cpus", shared_cpus},
                                                       {"chosen_threads", chosen_threads},
                                                       {"other_threads", other_threads},
                                                       {"child_exits", child_exits},
                                                       {"funneled_application", funneled_application},
                                                       {"too_few_threads_granted", too_few_threads_granted}};
  expect(argc == 2 && scenarios.contains(argv[1]), "the argument names a scenario");
  scenarios.at(argv[1])();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// What is behind a Profile.
#pragma once

#include <chrono>

#include "tape/dispatch/tracing.h"
#include "tape/profile.h"
#include "tape/program/graph.h"

namespace tape::detail {

class Profiler final : OpRunner, Pinned {
 public:
  using Clock = std::chrono::steady_clock;

  // One kernel or step. What it runs in turn is part of it, and one that throws is not counted.
  class Span : Pinned {
   public:
    Span(Profiler& profiler, Device device);
    void finish(std::int64_t bytes, std::string_view name);

   private:
    Profiler& profiler_;
    Device device_;
    bool is_outermost_;
    ScopedValue<bool> busy_;
    Clock::time_point start_ = Clock::now();
  };

  Profiler();
  ~Profiler();
  static Profiler* of_this_thread();

  std::vector<ProfileRow> by_op() const;
  std::vector<ProfileRow> by_line() const;
  std::string chrome_trace() const;

 private:
  // The kernels of one name and site.
  struct Total {
    Site site;
    ProfileRow row;
  };
  struct Event {
    std::uint32_t total;
    Clock::duration start, length;
    std::int64_t bytes;
  };

  TensorList run(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) override;
  void count(std::string_view name, Clock::time_point start, Clock::duration length, std::int64_t bytes);
  std::vector<ProfileRow> grouped(std::string (*name_of)(const Total&)) const;

  Profiler* outer_;
  OpRunner* outer_runner_;
  Clock::time_point origin_ = Clock::now();
  bool busy_ = false;
  std::vector<Total> totals_;
  IdTable by_name_and_site_;
  std::vector<Event> events_;
};

}  // namespace tape::detail

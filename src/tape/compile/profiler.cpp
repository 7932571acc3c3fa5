#include "tape/compile/profiler.h"

#include <map>

#include "tape/api/trace_error.h"
#include "tape/core/device_wait.h"
#include "tape/core/fail.h"

namespace tape {
namespace detail {
namespace {

constexpr std::size_t most_profile_events = 1'000'000;

constinit thread_local Profiler* innermost_profiler = nullptr;

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const bool is_special = c == '"' || c == '\\' || static_cast<unsigned char>(c) < ' ';
    quoted += is_special ? fmt::format("\\u{:04x}", static_cast<int>(c)) : std::string(1, c);
  }
  return quoted + '"';
}

std::string profile_table(const char* heading, const std::vector<ProfileRow>& rows) {
  double seconds = 0;
  for (const ProfileRow& row : rows) seconds += row.seconds;
  std::string text = fmt::format("{:>10} {:>6} {:>8} {:>10}  {}\n", "ms", "%", "calls", "MB", heading);
  for (const ProfileRow& row : rows) {
    text += fmt::format("{:10.3f} {:6.1f} {:8} {:10.3f}  {}\n", 1e3 * row.seconds,
                        seconds > 0 ? 100 * row.seconds / seconds : 0, row.calls,
                        1e-6 * static_cast<double>(row.bytes), row.name);
  }
  return text;
}

}  // namespace

Profiler::Span::Span(Profiler& profiler, Device device)
    : profiler_(profiler), device_(device), is_outermost_(!profiler.busy_), busy_(profiler.busy_, true) {}

void Profiler::Span::finish(std::int64_t bytes, std::string_view name) {
  if (!is_outermost_) return;
  wait_for_device(device_);
  profiler_.count(name, start_, Clock::now() - start_, bytes);
}

Profiler::Profiler() : outer_(innermost_profiler), outer_runner_(this_thread.runner) {
  if (this_thread.tracer != nullptr)
    fail<TraceError>(
        "a Profile inside a compiled function would see only its trace; make it around the call");
  innermost_profiler = this;
  this_thread.runner = this;
}

// Profiles on the heap may end in any order.
Profiler::~Profiler() {
  if (this_thread.runner == this) this_thread.runner = outer_runner_;
  for (Profiler** link = &innermost_profiler; *link != nullptr; link = &(*link)->outer_) {
    if ((*link)->outer_runner_ == this) (*link)->outer_runner_ = outer_runner_;
    if (*link != this) continue;
    *link = outer_;
    break;
  }
}

Profiler* Profiler::of_this_thread() { return innermost_profiler; }

TensorList Profiler::run(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) {
  std::int64_t bytes = 0;
  for (const View* input : inputs.views()) bytes += input->bytes();
  const bool is_view = op.type->structure != nullptr && op.type->structure(op.attributes).is_view();
  Span span(*this, outputs[0].device);
  TensorList results = run_kernel(op, inputs, outputs);
  for (const Tensor& result : results) bytes += impl_of(result).bytes();
  span.finish(is_view ? 0 : bytes, op.type->name);
  return results;
}

void Profiler::count(std::string_view name, Clock::time_point start, Clock::duration length,
                     std::int64_t bytes) {
  const Site site{this_thread.call != nullptr ? *this_thread.call : CallSite{}, this_thread.in_rule};
  const auto matches = [&](std::uint32_t i) {
    return totals_[i].row.name == name && totals_[i].site.is(site);
  };
  const std::uint32_t index = by_name_and_site_.find_or_add(
      mix_hash(std::hash<std::string_view>()(name), site.where.line), matches, [&] {
        totals_.push_back({site, {std::string(name), 0, 0, 0}});
        return totals_.size() - 1;
      });
  ProfileRow& row = totals_[index].row;
  ++row.calls;
  row.seconds += std::chrono::duration<double>(length).count();
  row.bytes += static_cast<std::size_t>(bytes);
  if (events_.size() < most_profile_events) events_.push_back({index, start - origin_, length, bytes});
}

std::vector<ProfileRow> Profiler::grouped(std::string (*name_of)(const Total&)) const {
  std::map<std::string, ProfileRow> by_name;
  for (const Total& total : totals_) {
    const std::string name = name_of(total);
    ProfileRow& row = by_name.try_emplace(name, ProfileRow{name, 0, 0, 0}).first->second;
    row.calls += total.row.calls;
    row.seconds += total.row.seconds;
    row.bytes += total.row.bytes;
  }
  std::vector<ProfileRow> rows;
  rows.reserve(by_name.size());
  for (const auto& entry : by_name) rows.push_back(entry.second);
  std::ranges::stable_sort(rows, std::greater(), &ProfileRow::seconds);
  return rows;
}

std::vector<ProfileRow> Profiler::by_op() const {
  return grouped([](const Total& total) { return total.row.name; });
}

// A call that takes no tensor, such as minimize(), does not know its line.
std::vector<ProfileRow> Profiler::by_line() const {
  return grouped([](const Total& total) {
    const Location where = total.site.where;
    return where.file != nullptr ? fmt::format("{}:{}", where.file, where.line) : site_text(total.site);
  });
}

std::string Profiler::chrome_trace() const {
  using Microseconds = std::chrono::duration<double, std::micro>;
  std::string text = R"({"traceEvents":[)";
  for (const Event& event : events_) {
    const Total& total = totals_[event.total];
    text += fmt::format(
        R"({}{{"name":{},"ph":"X","pid":1,"tid":1,"ts":{:.3f},"dur":{:.3f},"args":{{"call":{},"bytes":{}}}}})",
        &event == events_.data() ? "\n" : ",\n", json_string(total.row.name),
        Microseconds(event.start).count(), Microseconds(event.length).count(),
        json_string(site_text(total.site)), event.bytes);
  }
  return text + "\n]}\n";
}

}  // namespace detail

Profile::Profile() : profiler_(std::make_unique<detail::Profiler>()) {}
Profile::~Profile() = default;

std::vector<ProfileRow> Profile::by_op() const { return profiler_->by_op(); }
std::vector<ProfileRow> Profile::by_line() const { return profiler_->by_line(); }
std::string Profile::table() const {
  return detail::profile_table("op", by_op()) + '\n' + detail::profile_table("line", by_line());
}
std::string Profile::chrome_trace() const { return profiler_->chrome_trace(); }

}  // namespace tape

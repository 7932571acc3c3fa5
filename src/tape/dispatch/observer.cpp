#include "tape/dispatch/observer.h"

#include "tape/api/gradient_tape.h"
#include "tape/core/mapped.h"

namespace tape {
namespace detail {

bool is_tracked(const Tensor& tensor) {
  bool found = false;
  for_each_observer([&](const Observer& observer) {
    found = found || (observer.listening() && observer.tracks(impl_of(tensor)));
  });
  return found || (impl_of(tensor).mapped && is_tracked(mapping_of(impl_of(tensor)).examples));
}

PausedObservers::~PausedObservers() {
  for_each_observer([&](Observer& observer) {
    if (std::ranges::count(births_, observer.birth()) > 0) observer.resume();
  });
}

void tag_variable_read(const Variable& variable, const Tensor& read, std::uint64_t born_after) {
  for_each_observer([&](Observer& observer) {
    if (!observer.listening() || observer.birth() <= born_after) return;
    if (Record* record = observer.variable_read(variable)) {
      impl_of(read).tags.push_back({observer.serial(), record, 0});
      ++record->uses;
    }
  });
}

}  // namespace detail

// Observers are told apart by birth, so guards and tapes may end in any order.
NoRecording::NoRecording() : newest_paused_(detail::Tracker::newest_birth()) {
  ++detail::this_thread.unrecorded;
  detail::for_each_observer([](detail::Observer& observer) { observer.pause(); });
}

NoRecording::~NoRecording() {
  --detail::this_thread.unrecorded;
  detail::for_each_observer([&](detail::Observer& observer) {
    if (observer.birth() <= newest_paused_) observer.resume();
  });
}

}  // namespace tape

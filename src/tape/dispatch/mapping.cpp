#include "tape/dispatch/mapping.h"

#include "tape/api/trace_error.h"
#include "tape/core/fail.h"

namespace tape::detail {

void Birthplace::note_levels() {
  for (const Mapper* mapper = this_thread.mapper; mapper != nullptr; mapper = mapper->outer())
    levels_.push_back(mapper->level()->identity);
}

bool Birthplace::is_inside(const MapLevel& level) const {
  return std::ranges::count(levels_, level.identity) > 0;
}

Mapper& mapper_of(Views tensors) {
  for (Mapper* mapper = this_thread.mapper; mapper != nullptr; mapper = mapper->outer()) {
    for (const View* x : tensors) {
      if (is_mapped_by(*mapper->level(), static_cast<const TensorImpl&>(*x))) return *mapper;
    }
  }
  fail_traced(**std::ranges::find_if(tensors, &View::mapped));
}

void require_inside_vmap(const Observer& observer, const TensorImpl& x) {
  if (x.mapped && !observer.is_inside(*mapper_of(std::array<const View*, 1>{&x}).level())) {
    fail<TraceError>(
        "a tape or an accumulator that was made outside a vmap cannot take a mapped value; make it inside, "
        "or use it on the vmap's result");
  }
}

}  // namespace tape::detail

#include "tape/dispatch/mapping.h"

#include "tape/api/trace_error.h"
#include "tape/core/fail.h"

namespace tape::detail {

Mapper& mapper_of(Views tensors) {
  for (Mapper* mapper = this_thread.mapper; mapper != nullptr; mapper = mapper->outer()) {
    for (const View* x : tensors) {
      if (is_mapped_by(*mapper->level(), static_cast<const TensorImpl&>(*x))) return *mapper;
    }
  }
  fail_traced(**std::ranges::find_if(tensors, &View::mapped));
}

void require_inside_vmap(const Tracker& observer, const TensorImpl& x) {
  if (x.mapped && observer.birth() <= mapper_of(std::array<const View*, 1>{&x}).newest_outer_birth()) {
    fail<TraceError>(
        "a tape or an accumulator that was made outside a vmap cannot take a mapped value; make it inside, "
        "or use it on the vmap's result");
  }
}

}  // namespace tape::detail

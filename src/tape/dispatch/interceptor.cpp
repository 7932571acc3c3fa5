#include "tape/dispatch/interceptor.h"

#include "tape/dispatch/mapping.h"
#include "tape/dispatch/observer.h"

namespace tape::detail {

Tensor Sandbox::read(const Variable& state, Reading reading) {
  const auto found = written_.find(Access::cell(state).identity);
  if (found == written_.end()) return Interceptor::read(state, reading);
  Tensor value = detached(found->second);
  if (reading == Reading::use) tag_variable_read(state, value);
  return value;
}

Tensor& Sandbox::claim(const Variable& state) {
  const std::uint64_t identity = Access::cell(state).identity;
  if (!written_.contains(identity)) written_.emplace(identity, Interceptor::read(state, Reading::snapshot));
  return written_.at(identity);
}

Transaction::~Transaction() {
  for (auto& [handle, before] : before_) {
    if (const auto alive = before.first.lock()) *handle = std::move(before.second);
  }
}

Tensor& Transaction::claim(const Variable& state) {
  Tensor& handle = Interceptor::claim(state);
  before_.try_emplace(&handle, Access::shared_cell(state), handle);
  return handle;
}

Tensor readable_on_host(const Tensor& tensor) {
  const View* view = &impl_of(tensor);
  const Tensor shown = view->mapped ? mapper_of({&view, 1}).example_for_host(tensor) : tensor;
  if (this_thread.interceptor != nullptr) this_thread.interceptor->read_on_host(shown);
  require_elements(impl_of(shown));
  return shown;
}

}  // namespace tape::detail

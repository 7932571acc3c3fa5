#include "ops/support.h"
#include "tape/batch/batcher.h"
#include "tape/functional.h"

namespace tape::detail {
namespace {

// Moves each mapped tensor's examples to axis 0, and lists those tensors.
SmallVector<Tensor*, 4> lead_with_examples(Bundle& arguments, const VmapOptions& options) {
  const std::size_t count = arguments.lengths.size();
  if (!options.in_axes.empty() && options.in_axes.size() != count)
    fail("there are {} in_axes for {} arguments", options.in_axes.size(), count);
  SmallVector<Tensor*, 4> mapped;
  Tensor* x = arguments.tensors.begin();
  for (std::size_t i = 0, first = 0; i < count; ++i) {
    const std::optional<int> axis = options.in_axes.empty() ? 0 : options.in_axes[i];
    for (const Tensor* end = x + std::abs(arguments.lengths[i]); x != end; ++x) {
      if (!axis || !x->defined()) continue;
      if (*axis < -x->rank() || *axis >= x->rank()) {
        fail("argument {} has shape {}, with no axis {} to map; give it std::nullopt in in_axes to share it",
             i, x->shape(), *axis);
      }
      *x = move_axes(*x, resolve_axis(*axis, x->shape()), 0);
      if (mapped.empty()) first = i;
      mapped.push_back(x);
      if (x->dim(0) != mapped[0]->dim(0))
        fail("argument {} has {} examples, but argument {} has {}", first, mapped[0]->dim(0), i, x->dim(0));
    }
  }
  if (mapped.empty()) fail("no tensor is mapped, so there is no count of examples");
  return mapped;
}

}  // namespace

Bundle call_mapped(BundleFunction invoke, void* function, Bundle arguments, const VmapOptions& options,
                   Location where) {
  const Call call("vmap", where);
  const SmallVector<Tensor*, 4> mapped = lead_with_examples(arguments, options);
  const auto level = std::make_shared<MapLevel>(MapLevel::Purpose::vmap, mapped[0]->dim(0), where);
  for (Tensor* x : mapped) *x = mapped_tensor(level, std::move(*x));
  Transaction transaction;
  Bundle results = [&] {
    const Batcher inside(level);
    const UserCode user_code;
    return invoke(function, std::move(arguments));
  }();
  for (Tensor& result : results.tensors) {
    if (!result.defined()) continue;
    const Tensor all = examples_of(*level, result);
    if (options.out_axis < -all.rank() || options.out_axis >= all.rank())
      fail("out_axis is {}, but a result has shape {} for each example", options.out_axis, result.shape());
    result = move_axes(all, 0, resolve_axis(options.out_axis, all.shape()));
  }
  transaction.commit();
  return results;
}

}  // namespace tape::detail

#include "tape/batch/batcher.h"

#include "ops/support.h"
#include "tape/api/trace_error.h"
#include "tape/batch/example_loop.h"

namespace tape::detail {
namespace {

bool shared_floats_are_zero(const Batch& batch) {
  for (std::size_t i = 0; i < batch.input_count(); ++i) {
    if (batch.is_mapped(i) || !is_float(batch[i].dtype())) continue;
    if (any(all_examples(batch[i]) != 0).item<bool>()) return false;
  }
  return true;
}

// Whether the result is linear in the mapped inputs. False where that cannot be told from the op's class.
bool is_linear(OpRef op, const Batch& batch) {
  if (!is_float(batch.output_spec().dtype)) return false;
  if (op.type->rule_class == RuleClass::linear) return shared_floats_are_zero(batch);
  const bool one_factor = batch.input_count() == 2 && batch.is_mapped(0) != batch.is_mapped(1);
  if (op.type->rule_class == RuleClass::bilinear) return one_factor;
  if (op.type->rule_class != RuleClass::elementwise) return false;
  switch (op.type->structure(op.attributes).element) {
    case ElementOp::negative:
    case ElementOp::add:
    case ElementOp::subtract:
    case ElementOp::where: return shared_floats_are_zero(batch);
    case ElementOp::multiply:
    case ElementOp::chain: return one_factor;
    case ElementOp::divide:
    case ElementOp::chain_divide: return !batch.is_mapped(1);
    default: return false;
  }
}

// A mapped tensor whose examples an op has taken over is gone too.
class Donations : Pinned {
 public:
  ~Donations() {
    for (Tensor* donor : donors_) {
      if (!mapping_of(*Access::impl(*donor)).examples.defined()) *donor = Tensor();
    }
  }
  bool offer(const Inputs& inputs, std::size_t i) {
    if (!may_take(inputs, i) || !inputs[i].storage->references.unique()) return false;
    donors_.push_back(inputs.donor(i));
    return true;
  }

 private:
  SmallVector<Tensor*, 3> donors_;
};

}  // namespace

std::string Batcher::function_text() const {
  const Location where = level()->where;
  return where.file != nullptr ? fmt::format("the function of the vmap at {}:{}", where.file, where.line)
                               : "a mapped function";
}

Batcher::Outside::Outside(const Batcher& batcher)
    : inner_([&](const Observer& observer) { return observer.is_inside(*batcher.level()); }),
      mapper_(this_thread.mapper, batcher.outer()),
      interceptor_(this_thread.interceptor, batcher.state_.next_in_chain()) {}

Tensor Batcher::seen_from_outside(const TensorImpl& x) const {
  if (!is_mapped_by(*level(), x)) return share(const_cast<TensorImpl&>(x));
  const Tensor& examples = mapping_of(x).examples;
  if (!example_) return examples;
  // An empty batch still needs the shapes that a user's function gives.
  return level()->size == 0 ? constant(0, x) : examples[*example_];
}

TensorList Batcher::run(OpRef op, const Inputs& inputs, std::span<const TensorSpec> outputs) {
  const Call call(op.type->name);
  const Outside outside(*this);
  if (example_) return run_on_example(op, inputs);
  Donations donations;
  Batch batch(level()->size, op, inputs, outputs);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_mapped_by(*level(), inputs[i])) {
      batch.add_mapped(mapping_of(inputs[i]).examples, donations.offer(inputs, i));
    } else {
      batch.add_shared(inputs.tensor(i));
    }
  }
  if (level()->purpose == MapLevel::Purpose::trial && loop_ != nullptr &&
      (this_thread.unrecorded > outer_unrecorded_ || !is_linear(op, batch)))
    level()->has_opaque_rule = true;
  TensorList results = op.type->batch(op.attributes, batch);
  for (Tensor& result : results) result = mapped_tensor(level(), std::move(result));
  return results;
}

TensorList Batcher::run_on_example(OpRef op, const Inputs& inputs) const {
  TensorList examples;
  for (std::size_t i = 0; i < inputs.size(); ++i) examples.push_back(seen_from_outside(inputs[i]));
  return apply_several(op, InputList(span_of(examples)).inputs());
}

Tensor Batcher::example_for_host(const Tensor& mapped) {
  if (loop_ == nullptr) {
    fail<TraceError>(
        "{} reads on the host a value that differs between the examples. Choose with "
        "where(), return the tensor and read it outside, or read it in a custom_op",
        function_text());
  }
  loop_->begin();
  return identity(mapped);
}

Tensor examples_of(const MapLevel& level, const Tensor& x) {
  if (is_mapped_by(level, impl_of(x))) return mapping_of(impl_of(x)).examples;
  return broadcast_to(x, joined({level.size}, dims_of(x.shape())));
}

}  // namespace tape::detail

#include "tape/batch/batcher.h"

#include "ops/random.h"
#include "tape/api/trace_error.h"
#include "tape/batch/example_loop.h"

namespace tape::detail {
namespace {

// Whether the result is linear in the mapped inputs. False where that cannot be told from the op's class.
bool is_linear(OpRef op, const Batch& batch) {
  if (op.type->rule_class == RuleClass::linear) return true;
  const bool one_factor = batch.input_count() == 2 && batch.is_mapped(0) != batch.is_mapped(1);
  if (op.type->rule_class == RuleClass::bilinear) return one_factor;
  if (op.type->rule_class != RuleClass::elementwise) return false;
  switch (op.type->structure(op.attributes).element) {
    case ElementOp::negative: return true;
    case ElementOp::add:
    case ElementOp::subtract: return !one_factor;
    case ElementOp::multiply:
    case ElementOp::chain: return one_factor;
    case ElementOp::divide:
    case ElementOp::chain_divide: return !batch.is_mapped(1);
    case ElementOp::where: return !batch.is_mapped(0);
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

std::string place_of(const MapLevel& level) {
  return level.where.file != nullptr ? fmt::format(" at {}:{}", level.where.file, level.where.line) : "";
}

}  // namespace

Batcher::Outside::Outside(const Batcher& batcher)
    : inner_([&](const Observer& observer) { return observer.birth() > batcher.newest_outer_birth(); }),
      mapper_(this_thread.mapper, batcher.outer()),
      interceptor_(this_thread.interceptor, batcher.next_in_chain()) {}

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
  if (loop_ != nullptr && (this_thread.unrecorded > outer_unrecorded_ || !is_linear(op, batch)))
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
        "the function of the vmap{} reads on the host a value that differs between the examples. Choose with "
        "where(), return the tensor and read it outside, or read it in a custom_op",
        place_of(*level()));
  }
  loop_->begin();
  return identity(mapped);
}

// A loop takes its examples in turn, so they can share the generator itself.
bool Batcher::is_split(const Variable& state) const {
  return Access::cell(state).kind == StateKind::generator && is_outer(state) && !example_;
}

Tensor Batcher::children_of(const Variable& generator, Reading reading) {
  return mapped_tensor(level(), draw_generators(Interceptor::read(generator, reading), level()->size).values);
}

Batcher::Children& Batcher::kept_children(const Variable& generator) {
  const std::uint64_t identity = Access::cell(generator).identity;
  if (!children_.contains(identity)) children_.emplace(identity, Children{children_of(generator, Reading::use)});
  return children_.at(identity);
}

Tensor Batcher::read(const Variable& state, Reading reading) {
  if (!is_split(state)) return Interceptor::read(state, reading);
  if (reading == Reading::snapshot && !children_.contains(Access::cell(state).identity))
    return children_of(state, reading);
  return detached(kept_children(state).positions);
}

Tensor& Batcher::claim(const Variable& state) {
  if (is_split(state)) {
    Children& children = kept_children(state);
    if (!children.parent_moved) {
      Tensor next = draw_generators(Interceptor::read(state, Reading::use), 0).next_position;
      Interceptor::claim(state) = std::move(next);
      children.parent_moved = true;
    }
    return children.positions;
  }
  if (!is_outer(state)) {
    if (loop_ != nullptr) loop_->note_inner_write(state);
    return Interceptor::claim(state);
  }
  if (loop_ == nullptr) {
    const std::string& name = Access::cell(state).name;
    fail<TraceError>(
        "the function of the vmap{} assigns {}, which all the examples share. Return the new values, and "
        "assign their sum or mean outside",
        place_of(*level()), name.empty() ? "a variable" : fmt::format("the variable '{}'", name));
  }
  loop_->begin();
  Tensor& handle = Interceptor::claim(state);
  loop_->note_outer_write(state, handle);
  return handle;
}

Tensor examples_of(const MapLevel& level, const Tensor& x) {
  if (is_mapped_by(level, impl_of(x))) return mapping_of(impl_of(x)).examples;
  return broadcast_to(x, joined({level.size}, dims_of(x.shape())));
}

}  // namespace tape::detail

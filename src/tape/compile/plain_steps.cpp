#include "tape/compile/plain_steps.h"

#include "tape/program/interpret.h"

namespace tape::detail {
namespace {

// Tensors on the stack, for the length of a kernel's call.
class LentViews : Pinned {
 public:
  LentViews(const BufferViews& views, BufferTable buffers) : impls_(std::ssize(views)) {
    storage_.writable = false;
    views_.reserve(views.size());
    for (const BufferView& view : views) {
      auto* impl = ::new (&impls_[std::ssize(views_)]) TensorImpl(view.view);
      impl->data = view.address(buffers);
      impl->storage = &storage_;
      views_.push_back(impl);
    }
  }
  ~LentViews() { std::destroy_n(impls_.data(), views_.size()); }

  Views views() const { return span_of(views_); }

 private:
  Storage storage_;
  Scratch<TensorImpl> impls_;
  SmallVector<const View*, 12> views_;
};

class PlainKernel final : public Kernel {
 public:
  PlainKernel(BufferViews inputs, const BufferViews& outputs, StepBody body)
      : views_(std::move(inputs)), input_count_(views_.size()), body_(std::move(body)) {
    views_.insert(views_.end(), outputs.begin(), outputs.end());
  }

  void run(BufferTable buffers) const override {
    const LentViews lent(views_, buffers);
    body_({lent.views().first(input_count_), nullptr}, lent.views().subspan(input_count_));
  }

 private:
  BufferViews views_;
  std::size_t input_count_;
  StepBody body_;
};

void offer_reuse(const Schedule& schedule, const BufferViews& inputs, std::size_t input, const BufferView& out,
                 SmallVector<Step::Reuse, 1>& reuses) {
  const BufferView& x = inputs[input];
  if (schedule.is_whole(x) && schedule.is_whole(out) && x.view.with(x.view.shape) == out.view &&
      std::ranges::count(inputs, x.buffer, &BufferView::buffer) == 1)
    reuses.push_back({out.buffer, x.buffer});
}

void note_scatter(Step& step, const BufferView& base, const BufferView& indices, Indexing indexing, TensorSpec updates) {
  step.scattered = std::make_unique<Step::Scattered>(Step::Scattered{base, indices, indexing, std::move(updates)});
}

StepBody body_of(const Operation& operation) {
  const Structure& structure = operation.structure;
  if (structure.kind == OpKind::join) {
    return [axis = structure.axis](const Inputs& in, Views out) { backend_for(out[0]->device).concat(in.views(), axis, *out[0]); };
  }
  if (operation.type->compute != nullptr) {
    return [type = operation.type, attributes = operation.op().attributes, keeper = operation.attributes](const Inputs& in, Views out) {
      type->compute(attributes, backend_for(out[0]->device), in, out);
    };
  }
  return [type = operation.type, attributes = operation.op().attributes, keeper = operation.attributes](const Inputs& in, Views out) {
    const Tensor result = type->run(attributes, in, *out[0]);
    backend_for(out[0]->device).copy(impl_of(result), *out[0]);
  };
}

}  // namespace

Step plain_step(const char* name, BufferViews inputs, BufferViews outputs, StepBody body) {
  Step step{.kernel = nullptr, .name = name};
  for (const auto& [views, ids] : {std::pair(&inputs, &step.reads), std::pair(&outputs, &step.writes)}) {
    for (const BufferView& view : *views) {
      ids->push_back(view.buffer);
      step.bytes += view.view.bytes();
    }
  }
  step.kernel = std::make_unique<PlainKernel>(std::move(inputs), outputs, std::move(body));
  return step;
}

Step copy_step(BufferViews from, BufferViews to) {
  Step step = plain_step("copy", std::move(from), std::move(to), [](const Inputs& in, Views out) {
    for (std::size_t i = 0; i < out.size(); ++i) backend_for(out[i]->device).copy(in[i], *out[i]);
  });
  step.can_fail = false;
  return step;
}

Step op_step(const Schedule& schedule, const Operation& operation, BufferViews inputs, BufferViews outputs) {
  const OpKind kind = operation.structure.kind;
  SmallVector<Step::Reuse, 1> reuses;
  for (std::size_t i = 0; i < inputs.size() && operation.type != nullptr; ++i) {
    const std::size_t output = outputs.size() == 1 && kind != OpKind::update ? 0 : i;
    if (has_input(operation.type->reusable, i) && output < outputs.size()) offer_reuse(schedule, inputs, i, outputs[output], reuses);
  }
  Step step = plain_step(operation.name, inputs, std::move(outputs), body_of(operation));
  step.reuses = std::move(reuses);
  step.can_fail = kind != OpKind::update && kind != OpKind::map && kind != OpKind::convert && kind != OpKind::patch;
  if (kind == OpKind::scatter) note_scatter(step, inputs[0], inputs[1], operation.structure.indexing, inputs[2].view);
  return step;
}

// The function may keep what it is given, so it gets copies.
Step call_step(const Program::Function& function, BufferViews inputs, BufferViews outputs, std::vector<bool> given) {
  const auto body = [function, given = std::move(given)](const Inputs& in, Views out) {
    Tensors arguments;
    for (const View* x : in.views()) arguments.push_back(copy_of(*x, x->dtype));
    SmallVector<const TensorSpec*, 4> traced;
    for (std::size_t i = 0, next = 0; i < given.size(); ++i) traced.push_back(given[i] ? out[next++] : nullptr);
    const Tensors results = call_again(function, arguments, span_of(traced));
    for (std::size_t i = 0, next = 0; i < given.size(); ++i) {
      if (given[i]) backend_for(traced[i]->device).copy(impl_of(results[i]), *out[next++]);
    }
  };
  return plain_step("custom_op", std::move(inputs), std::move(outputs), body);
}

Step gathered_scatter_step(const Schedule& schedule, Combine combine, const Site& gather, BufferViews inputs, const BufferView& out) {
  Step step = plain_step("gather+scatter", inputs, {out}, [combine, gather](const Inputs& in, Views to) {
    host_scatter_gathered(combine, in[0], in[1], {in[2], in[3], gather.op != nullptr ? &gather : nullptr}, *to[0]);
  });
  offer_reuse(schedule, inputs, 0, out, step.reuses);
  const Shape updates = joined(dims_of(inputs[1].view.shape), dims_from(out.view.shape, 1));
  note_scatter(step, inputs[0], inputs[1], Indexing{}, out.view.with(updates));
  return step;
}

}  // namespace tape::detail

#include "tape/dispatch/apply.h"

#include "tape/core/fail.h"
#include "tape/dispatch/mapping.h"
#include "tape/dispatch/observer.h"
#include "tape/dispatch/tracing.h"

namespace tape::detail {
namespace {

// The observers' part in one op, undone if the op throws.
class Observation : Pinned {
 public:
  ~Observation() {
    for (const Interest& interest : interests_) {
      if (interest.unfinished) interest.observer->cancel_op();
      if (!tagged_) interest.observer->drop_use(interest.record);
    }
  }

  [[gnu::always_inline]] void begin(const OpCall& call, const MapLevel* only_inside = nullptr) {
    for_each_observer([&](Observer& observer) {
      if (!observer.listening() || (only_inside != nullptr && !observer.is_inside(*only_inside))) return;
      interests_.reserve(interests_.size() + 1);
      if (Record* record = observer.begin_op(call))
        interests_.push_back({&observer, record, observer.runs_ops()});
    });
  }

  // Every tag comes first, because an accumulator's tangent ops use the outputs.
  [[gnu::always_inline]] void finish(OpRef op, std::span<const Tensor> outputs) {
    if (interests_.empty()) return;
    for (std::uint32_t i = 0; i < outputs.size(); ++i) {
      TensorImpl& output = impl_of(outputs[i]);
      if (!is_float(output.dtype)) continue;
      output.tags.reserve(interests_.size());
      for (const Interest& interest : interests_) {
        output.tags.push_back({interest.observer->serial(), interest.record, i});
        if (tagged_) ++interest.record->uses;  // the first tag takes over the use that the record began with
      }
      tagged_ = true;
    }
    for (Interest& interest : interests_) {
      if (outputs.size() > 1) interest.observer->note_outputs(interest.record, outputs);
      if (std::exchange(interest.unfinished, false))
        interest.observer->finish_op(op, interest.record, outputs);
    }
  }

 private:
  struct Interest {
    Observer* observer;
    Record* record;
    bool unfinished;
  };
  SmallVector<Interest, 4> interests_;
  bool tagged_ = false;
};

// The first observer from `tracker` on that is listening, or null.
[[gnu::always_inline]] inline Observer* next_listener(Tracker* tracker) {
  while (tracker != nullptr && !tracker->listening()) tracker = tracker->next();
  return static_cast<Observer*>(tracker);
}

// Says whether any is mapped.
[[gnu::always_inline]] inline bool check_inputs(OpRef op, const Inputs& inputs, Device device) {
  bool mapped = false;
  for (const View* input : inputs.views()) {
    if (input->device != device && !op.type->crosses_devices)
      fail<DeviceError>("tensors on {} and {} do not mix; move one with to()", device, input->device);
    if (!input->traced) continue;
    if (!input->mapped && this_thread.runner == nullptr) fail_traced(*input);
    mapped = mapped || input->mapped;
  }
  return mapped;
}

[[gnu::noinline]] TensorList hand_to_mapper(OpRef op, const Inputs& inputs,
                                            std::span<const TensorSpec> specs) {
  Mapper& mapper = mapper_of(inputs.views());
  Observation observation;
  observation.begin({op, inputs, specs}, mapper.level().get());
  TensorList outputs = mapper.run(op, inputs, specs);
  observation.finish(op, span_of(outputs));
  return outputs;
}

[[gnu::noinline]] TensorList hand_to_runner(OpRef op, const Inputs& inputs,
                                            std::span<const TensorSpec> specs) {
  Observation observation;
  observation.begin({op, inputs, specs});
  TensorList outputs = this_thread.runner->run(op, inputs, specs);
  observation.finish(op, span_of(outputs));
  return outputs;
}

[[gnu::noinline]] Tensor infer_and_run(OpRef op, const Inputs& inputs) {
  const TensorSpec spec = op.type->infer(op.attributes, inputs);
  if (check_inputs(op, inputs, spec.device)) return std::move(hand_to_mapper(op, inputs, {&spec, 1})[0]);
  if (this_thread.runner != nullptr) return std::move(hand_to_runner(op, inputs, {&spec, 1})[0]);
  if (next_listener(this_thread.trackers) == nullptr) return op.type->run(op.attributes, inputs, spec);
  Observation observation;
  observation.begin({op, inputs, {&spec, 1}});
  Tensor output = op.type->run(op.attributes, inputs, spec);
  observation.finish(op, {&output, 1});
  return output;
}

template <std::size_t arity>
[[gnu::noinline]] Tensor compute_small(ElementOp kernel, const Inputs& inputs) {
  const Inputs in = inputs.first(arity);
  const ElementLoop loop = host_element_loop(kernel, in[0].dtype);
  const std::array<const void*, 2> elements = {in[0].data, in[arity - 1].data};
  Output out(in);
  loop(elements.data(), out.view().data, out.view().size);
  return out.finish(false);
}

// The same steps as infer_and_run(), less all that small inputs of one spec and a single tape make needless.
template <std::size_t arity>
[[gnu::noinline]] Tensor record_small(OpRef op, const Inputs& inputs, Observer& tape) {
  if (tape.runs_ops() || next_listener(tape.next()) != nullptr) return infer_and_run(op, inputs);
  const TensorSpec& spec = inputs[0];
  Record* record = tape.begin_op({op, inputs, {&spec, 1}, inputs[0].small_key});
  try {
    Tensor output = compute_small<arity>(*op.type->element_op, inputs);
    if (record != nullptr) Access::impl(output)->tags.push_back({tape.serial(), record, 0});
    return output;
  } catch (...) {
    if (record != nullptr) tape.drop_use(record);
    throw;
  }
}

template <std::size_t arity>
Tensor apply_small(OpRef op, const Inputs& inputs) {
  Observer* listener = next_listener(this_thread.trackers);
  return listener != nullptr ? record_small<arity>(op, inputs, *listener)
                             : compute_small<arity>(*op.type->element_op, inputs);
}

}  // namespace

TensorList listed(Tensor&& output) {
  TensorList outputs;
  outputs.push_back(std::move(output));
  return outputs;
}

Tensor apply_op(OpRef op, const Inputs& inputs) {
  if (op.type->element_op && inputs[0].small_key != 0 && this_thread.runner == nullptr) {
    if (inputs.size() == 1) return apply_small<1>(op, inputs);
    if (inputs.size() == 2 && inputs[1].small_key == inputs[0].small_key) return apply_small<2>(op, inputs);
  }
  return infer_and_run(op, inputs);
}

TensorList apply_several(OpRef op, const Inputs& inputs) {
  if (op.type->infer_several == nullptr) return listed(apply_op(op, inputs));
  const Specs specs = op.type->infer_several(op.attributes, inputs);
  if (check_inputs(op, inputs, specs[0].device)) return hand_to_mapper(op, inputs, span_of(specs));
  if (this_thread.runner != nullptr) return hand_to_runner(op, inputs, span_of(specs));
  if (next_listener(this_thread.trackers) == nullptr)
    return op.type->run_several(op.attributes, inputs, specs);
  Observation observation;
  observation.begin({op, inputs, span_of(specs)});
  TensorList outputs = op.type->run_several(op.attributes, inputs, specs);
  observation.finish(op, span_of(outputs));
  return outputs;
}

void observe_op(OpRef op, const Inputs& inputs, std::span<const Tensor> outputs,
                const MapLevel* only_inside) {
  Specs specs;
  for (const Tensor& output : outputs) specs.push_back(spec_of(output));
  Observation observation;
  observation.begin({op, inputs, span_of(specs)}, only_inside);
  observation.finish(op, outputs);
}

void make_default_scalar(Operand& number) {
  Access::set_tensor(number, scalar(Access::number(number), DType::float32, default_device()));
}

}  // namespace tape::detail

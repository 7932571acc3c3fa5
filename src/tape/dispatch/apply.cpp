#include "tape/dispatch/apply.h"

#include "tape/core/fail.h"
#include "tape/dispatch/observer.h"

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

  void begin(const OpCall& call) {
    for_each_observer([&](Observer& observer) {
      if (!observer.listening()) return;
      interests_.reserve(interests_.size() + 1);
      if (Record* record = observer.begin_op(call))
        interests_.push_back({&observer, record, observer.runs_ops()});
    });
  }

  // Every tag comes first, because an accumulator's tangent ops use the outputs.
  void finish(OpRef op, std::span<const Tensor> outputs) {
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

}  // namespace

Tensor apply_op(OpRef op, Inputs inputs) {
  const TensorSpec spec = op.type->infer(op.attributes, inputs);
  for (const View* input : inputs.views()) {
    if (input->device != spec.device && !op.type->crosses_devices) {
      fail<DeviceError>("tensors on {} and {} do not mix; move one with to()", spec.device, input->device);
    }
  }
  Observation observation;
  observation.begin({op, inputs, {&spec, 1}});
  Tensor output = op.type->run(op.attributes, inputs, spec);
  observation.finish(op, {&output, 1});
  return output;
}

void observe_op(OpRef op, Inputs inputs, std::span<const Tensor> outputs) {
  SmallVector<TensorSpec, 2> specs;
  for (const Tensor& output : outputs) specs.push_back(spec_of(output));
  Observation observation;
  observation.begin({op, inputs, {specs.begin(), specs.end()}});
  observation.finish(op, outputs);
}

const Tensor& tensor_of(Operand& x) {
  if (Access::is_number(x))
    Access::set_tensor(x, scalar(Access::number(x), DType::float32, default_device()));
  return Access::tensor(x);
}

}  // namespace tape::detail

// What a batching rule sees. The rule turns an op on one example into ops on all, and gives each output with
// the examples along axis 0. It is written in ops, so tapes, traces and other vmaps around it just work.
#pragma once

#include "tape/dispatch/apply.h"

namespace tape::detail {

// The inputs of one op. One that is mapped has the examples along axis 0, and the others are shared.
class Batch : Pinned {
 public:
  Batch(std::int64_t size, OpRef op, const Inputs& examples, std::span<const TensorSpec> outputs)
      : size_(size), op_(op), examples_(examples), outputs_(outputs) {}
  void add_shared(Tensor input) { items_.push_back({std::move(input), nullptr, false, false}); }
  void add_mapped(Tensor& examples, bool donated) { items_.push_back({{}, &examples, true, donated}); }

  std::int64_t size() const { return size_; }
  std::size_t input_count() const { return items_.size(); }
  bool is_mapped(std::size_t i) const { return items_[i].mapped; }
  const Tensor& operator[](std::size_t i) const {
    return items_[i].given != nullptr ? *items_[i].given : items_[i].own;
  }
  // As one example has them.
  const TensorSpec& input_spec(std::size_t i) const { return examples_[i]; }
  const TensorSpec& output_spec() const { return outputs_[0]; }
  // An example's shape, with the examples in front.
  Shape shape_of_all(const Shape& example) const { return joined({size_}, dims_of(example)); }

  void replace(std::size_t i, Tensor input) { items_[i] = {std::move(input), nullptr, is_mapped(i), true}; }
  // Gives each example a view of a shared input.
  void map(std::size_t i);
  void map_all();
  // Gives a mapped input's examples this many axes, by putting extents of 1 in front as broadcasting does.
  void raise_rank(std::size_t i, int rank);

  // On the inputs as they are now. A donated one may be reused.
  Tensor run(OpRef op) { return apply_op(op, list().inputs()); }
  TensorList run_same_op() { return apply_several(op_, list().inputs()); }

 private:
  struct Item {
    Tensor own;
    Tensor* given;
    bool mapped, donated;
  };
  InputList list();

  std::int64_t size_;
  OpRef op_;
  const Inputs& examples_;
  std::span<const TensorSpec> outputs_;
  SmallVector<Item, 3> items_;
};

// The rule of an op that treats the leading axes of all its inputs alike, as a batch.
TensorList batch_as_leading_axis(Batch& batch);

}  // namespace tape::detail

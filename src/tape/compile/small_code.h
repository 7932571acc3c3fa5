// Turns ops on a few elements into SmallCode. A value is a list of places in registers, so views, Concats and
// Pads cost no instruction, and elements that nothing reads are never computed.
#pragma once

#include "tape/compile/schedule.h"

namespace tape::detail {

class SmallCodeBuilder {
 public:
  struct Value {
    enum class Form : std::uint8_t { none, contiguous, uniform, listed };
    Form form = Form::none;
    std::uint8_t count = 0;
    DType dtype{};
    std::uint32_t first = 0;  // an Element, or the start of a list of them
  };

  explicit SmallCodeBuilder(std::size_t expected_instructions) {
    instructions_.reserve(expected_instructions);
    registers_.reserve(expected_instructions);
  }

  Value constant(const Tensor& value);
  Value load(const BufferView& from);
  void store(Value& value, const BufferView& dense);
  // The op of a node whose inputs and result all fit registers. An input may be changed to an equal value.
  Value apply(const Dataflow& flow, NodeId id, std::span<Value* const> inputs);

  bool block_is_empty() const { return instructions_.size() == block_start_; }
  void end_block();
  // Drops the instructions that nothing needs, and gives the registers their places. It sets `bytes` to their
  // size.
  SmallCode finish(BufferId registers, std::int64_t& bytes);

 private:
  using Form = SmallInstruction::Form;
  using Element = std::uint32_t;  // a register times `lanes`, plus a lane
  static constexpr std::uint32_t lanes = 64;
  using Elements = std::array<Element, lanes>;
  using Positions = std::vector<std::uint8_t>;

  struct Register {
    std::uint8_t count, element_bytes;
    bool is_constant;
    std::uint32_t offset;
  };
  struct KnownPositions {
    std::array<std::uint32_t, 3> key;
    Positions positions;
  };

  [[noreturn]] static void fail_too_many_values();
  Element new_register(std::size_t count, DType dtype);
  Element emit(Form form, DType dtype, std::size_t count, DType result, Element a, std::uint32_t b = 0,
               std::uint32_t c = 0, ElementOp op = {});
  Element element(const Value& value, std::size_t i) const {
    return value.form == Value::Form::listed ? lists_[value.first + i]
                                             : value.first + (value.form == Value::Form::contiguous ? i : 0);
  }
  Value from_elements(const Elements& elements, std::size_t count, DType dtype);
  Value picked(const Value& value, const Positions& positions);
  Element contiguous(Value& value);
  Value map(ElementOp op, DType result, std::span<Value* const> inputs);
  Value broadcast_map(const Dataflow& flow, NodeId id, std::span<Value* const> inputs);
  Value join(const Dataflow& flow, NodeId id, std::span<Value* const> inputs);
  Value folded_rows(Reduction reduction, Value& x, std::size_t width);
  Value with_window(const Value& around, const Positions& window, const Value& inside);
  // Of the elements of `view(dense)` among those of a dense tensor of that spec, remembered under a key.
  template <class MakeView>
  const Positions& positions(std::array<std::uint32_t, 3> key, const View& spec, const MakeView& view);

  std::vector<SmallInstruction> instructions_;
  std::vector<Register> registers_;
  std::vector<Element> lists_;
  std::vector<std::byte> constants_;
  std::size_t block_start_ = 0;
  std::vector<KnownPositions> known_positions_;
  IdTable positions_by_key_, splats_;
};

// Whether apply() takes the node, if its inputs and result fit.
bool runs_in_registers(const Dataflow& flow, NodeId id);

}  // namespace tape::detail

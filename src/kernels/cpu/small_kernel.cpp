// Chooses a handler for each instruction of SmallCode, and runs its blocks.
#include <algorithm>

#include "kernels/common/element_ops.h"
#include "kernels/cpu/simd.h"

namespace tape::detail {
namespace cpu {
namespace {

// All blocks of one program.
struct SmallProgram {
  std::vector<SmallStep> steps;
  std::vector<SmallEntry> entries;
  std::vector<std::size_t> block_ends;
  std::vector<std::uint32_t> lists;
  std::vector<std::byte> constants;
  BufferId registers;
  SmallRun run = simd().run_small;
};

class SmallDecoder {
 public:
  explicit SmallDecoder(SmallProgram& program) : program_(program) {}

  void decode(const std::vector<SmallInstruction>& instructions) {
    // Without optimisation the handlers' calls nest, so a long block stops now and then.
    constexpr std::size_t longest_nesting = 512;
    program_.steps.reserve(instructions.size() + instructions.size() / (longest_nesting - 1) + 1);
    for (const SmallInstruction& i : instructions) {
      if (program_.steps.size() % longest_nesting == longest_nesting - 1)
        add({Form::stop, {}, {}, 0, 0, 0, 0, 0});
      add(i);
      if (i.form == Form::stop) program_.block_ends.push_back(program_.steps.size());
    }
  }

 private:
  using Form = SmallInstruction::Form;
  enum class Width : std::uint8_t { other, scalar, vector };

  Width width_of(const SmallInstruction& i) const {
    if (i.form != Form::map || !is_inlined(i.element) || !is_float(i.dtype)) return Width::other;
    return i.count == 1                                  ? Width::scalar
           : i.count * size_of(i.dtype) == vector_bytes_ ? Width::vector
                                                         : Width::other;
  }

  void add(const SmallInstruction& i) {
    const Width width = width_of(i);
    Passed passed = Passed::none;
    if (width != Width::other && width == width_before_ && before_.dtype == i.dtype)
      passed = before_.out == i.a ? Passed::first : before_.out == i.b ? Passed::second : Passed::none;
    const std::size_t shape =
        width == Width::other ? static_cast<std::size_t>(i.form)
                              : forms + (width == Width::vector ? 3 : 0) + static_cast<std::size_t>(passed);
    const std::size_t variant = i.form == Form::convert ? i.c : static_cast<std::size_t>(i.element);
    std::uint16_t& number =
        numbers_[(shape * dtype_count + static_cast<std::size_t>(i.dtype)) * element_table.size() + variant];
    if (number == 0) {
      program_.entries.push_back(simd().small_entry(i, passed));
      number = static_cast<std::uint16_t>(program_.entries.size());
    }
    program_.steps.emplace_back() = {static_cast<std::uint16_t>(number - 1), i.count, i.out, i.a, i.b, i.c};
    before_ = i;
    width_before_ = width;
  }

  static constexpr std::size_t forms = static_cast<std::size_t>(Form::stop) + 1;

  SmallProgram& program_;
  std::int64_t vector_bytes_ = simd().vector_bytes;
  SmallInstruction before_{Form::stop, {}, {}, 0, 0, 0, 0, 0};
  Width width_before_ = Width::other;
  // One more than the entry of each kind of instruction that has been met.
  std::array<std::uint16_t, (forms + 6) * dtype_count * element_table.size()> numbers_{};
};

class SmallKernel final : public Kernel {
 public:
  SmallKernel(std::shared_ptr<const SmallProgram> program, std::size_t first, std::size_t last)
      : program_(std::move(program)), first_(first), last_(last) {}

  void run(BufferTable buffers) const override {
    const SmallProgram& program = *program_;
    std::byte* registers = buffers[program.registers];
    if (first_ == 0) std::ranges::copy(program.constants, registers);
    const SmallContext context{program.entries.data(), buffers, program.lists.data()};
    for (const SmallStep* next = &program.steps[first_]; next != program.steps.data() + last_;)
      next = program.run(next, registers, context) + 1;
  }

 private:
  std::shared_ptr<const SmallProgram> program_;
  std::size_t first_, last_;
};

}  // namespace
}  // namespace cpu

std::vector<std::unique_ptr<Kernel>> host_small_kernels(SmallCode code) {
  const auto program = std::make_shared<cpu::SmallProgram>(
      cpu::SmallProgram{{}, {}, {}, std::move(code.lists), std::move(code.constants), code.registers});
  cpu::SmallDecoder(*program).decode(code.instructions);
  std::vector<std::unique_ptr<Kernel>> kernels;
  std::size_t first = 0;
  for (const std::size_t last : program->block_ends)
    kernels.push_back(std::make_unique<cpu::SmallKernel>(program, std::exchange(first, last), last));
  return kernels;
}

}  // namespace tape::detail

// Runs SmallCode. Each instruction ends by calling the next one's handler, which an optimiser makes a jump. The
// last scalar result travels along as an argument, which spares a dependent op the way through memory.
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/common/element_ops.h"
#include "kernels/cpu/simd.h"
#include "tape/core/fusion.h"

namespace tape::detail {
namespace cpu {
namespace {

template <class T>
struct ScalarMath {
  using Element = T;
  using Value = T;
  static T abs(T x) { return std::abs(x); }
  static T sqrt(T x) { return std::sqrt(x); }
};

class SmallMachine {
 public:
  using Form = SmallInstruction::Form;

  // A SmallInstruction whose first three bytes have become the number of its handler.
  struct Decoded {
    std::uint16_t handler;
    std::uint16_t count;
    std::uint32_t out, a, b, c;
  };
  struct Context;
  using Handler = const Decoded* (*)(const Decoded* i, std::byte* memory, const Context& context, float single,
                                     double wide);
  struct Entry {
    Handler handler;
    ElementLoop loop;
  };
  struct Context {
    const Entry* entries;
    BufferTable buffers;
    const std::uint32_t* lists;
  };

  // Which input is the result of the instruction before.
  enum class Passed : std::uint8_t { none, first, second };

  static Entry scalar_entry(ElementOp op, DType dtype, Passed passed) {
    static constexpr auto finders = []<std::size_t... ops>(std::index_sequence<ops...>) {
      return std::array{scalar_handler<static_cast<ElementOp>(ops)>...};
    }(std::make_index_sequence<element_table.size()>());
    return {finders[static_cast<std::size_t>(op)](dtype, passed), nullptr};
  }

  static Entry entry(const SmallInstruction& i) {
    const auto by_size = [&](auto pick) { return Entry{visit_size(size_of(i.dtype), pick), nullptr}; };
    const bool single = i.dtype == DType::float32;
    switch (i.form) {
      case Form::map: return {call_loop, host_element_loop(i.element, i.dtype)};
      case Form::convert: return {call_loop, simd().convert_loop(i.dtype, static_cast<DType>(i.c))};
      case Form::splat: return by_size([]<class Bits>() -> Handler { return splat<Bits>; });
      case Form::collect: return by_size([]<class Bits>() -> Handler { return collect<Bits>; });
      case Form::load: return by_size([]<class Bits>() -> Handler { return load<Bits>; });
      case Form::store: return by_size([]<class Bits>() -> Handler { return store<Bits>; });
      case Form::reduce: return {single ? reduce<float> : reduce<double>, nullptr};
      case Form::product: return {single ? product<float> : product<double>, nullptr};
      case Form::stop: break;
    }
    return {stop, nullptr};
  }

  // Without optimisation the calls nest, so a long block returns to this loop now and then.
  static void run(const Decoded* next, std::byte* memory, const Context& context) {
    while (next != nullptr) next = context.entries[next->handler].handler(next, memory, context, 0, 0);
  }
  static const Decoded* pause(const Decoded* i, std::byte* /*memory*/, const Context& /*context*/, float /*single*/,
                              double /*wide*/) {
    return i + 1;
  }

 private:
  [[gnu::always_inline]] static const Decoded* proceed(const Decoded* i, std::byte* memory, const Context& context,
                                                       float single = 0, double wide = 0) {
    return context.entries[i[1].handler].handler(i + 1, memory, context, single, wide);
  }
  template <class T>
  static T* at(std::byte* memory, std::uint32_t offset) {
    return reinterpret_cast<T*>(memory + offset);
  }

  static const Decoded* stop(const Decoded* /*i*/, std::byte* /*memory*/, const Context& /*context*/,
                             float /*single*/, double /*wide*/) {
    return nullptr;
  }

  template <ElementOp op, class T, Passed passed>
  static const Decoded* scalar(const Decoded* i, std::byte* memory, const Context& context, float single, double wide) {
    const T last = std::same_as<T, float> ? single : static_cast<T>(wide);
    const T a = passed == Passed::first ? last : *at<T>(memory, i->a);
    const T b = passed == Passed::second ? last : *at<T>(memory, i->b);
    const T result = FloatFunctions<ScalarMath<T>>::template evaluate<op>(a, b, *at<T>(memory, i->c));
    *at<T>(memory, i->out) = result;
    if constexpr (std::same_as<T, float>) {
      return proceed(i, memory, context, result, wide);
    } else {
      return proceed(i, memory, context, single, result);
    }
  }

  template <ElementOp op>
  static Handler scalar_handler([[maybe_unused]] DType dtype, [[maybe_unused]] Passed passed) {
    if constexpr (is_inlined(op)) {
      const auto pick = [&]<class T>() -> Handler {
        if (passed == Passed::none) return scalar<op, T, Passed::none>;
        return passed == Passed::first ? scalar<op, T, Passed::first> : scalar<op, T, Passed::second>;
      };
      return dtype == DType::float32 ? pick.template operator()<float>() : pick.template operator()<double>();
    } else {
      return nullptr;
    }
  }

  static const Decoded* call_loop(const Decoded* i, std::byte* memory, const Context& context, float /*single*/,
                                  double /*wide*/) {
    run_loop(context.entries[i->handler].loop, *i, memory);
    return proceed(i, memory, context);
  }
  [[gnu::always_inline]] static void run_loop(ElementLoop loop, const Decoded& i, std::byte* memory) {
    const std::array<const void*, 3> inputs = {memory + i.a, memory + i.b, memory + i.c};
    loop(inputs.data(), memory + i.out, i.count);
  }

  template <class Bits>
  static const Decoded* splat(const Decoded* i, std::byte* memory, const Context& context, float /*single*/,
                              double /*wide*/) {
    std::fill_n(at<Bits>(memory, i->out), i->count, Bits{*at<Bits>(memory, i->a)});
    return proceed(i, memory, context);
  }

  template <class Bits>
  static const Decoded* collect(const Decoded* i, std::byte* memory, const Context& context, float /*single*/,
                                double /*wide*/) {
    const std::uint32_t* list = context.lists + i->b;
    Bits* out = at<Bits>(memory, i->out);
    for (std::size_t j = 0, count = i->count; j < count; ++j) out[j] = *at<Bits>(memory, list[j]);
    return proceed(i, memory, context);
  }

  static std::byte* outside(const Decoded& i, const Context& context, BufferId buffer) {
    return context.buffers[buffer] + static_cast<std::int64_t>(std::uint64_t{i.c} << 32U | i.b);
  }
  template <class Bits>
  static void move(const std::byte* from, std::byte* to, std::size_t count) {
    count == 1 ? std::memcpy(to, from, sizeof(Bits)) : std::memcpy(to, from, count * sizeof(Bits));
  }
  template <class Bits>
  static const Decoded* load(const Decoded* i, std::byte* memory, const Context& context, float /*single*/,
                             double /*wide*/) {
    move<Bits>(outside(*i, context, i->a), memory + i->out, i->count);
    return proceed(i, memory, context);
  }
  template <class Bits>
  static const Decoded* store(const Decoded* i, std::byte* memory, const Context& context, float /*single*/,
                              double /*wide*/) {
    move<Bits>(memory + i->a, outside(*i, context, i->out), i->count);
    return proceed(i, memory, context);
  }

  template <ElementOp op, class T>
  static void fold(const Decoded& i, std::byte* memory, double divisor = 1) {
    const T* x = at<T>(memory, i.a);
    const std::uint32_t length = i.c;
    for (std::size_t row = 0; row < i.count; ++row, x += length) {
      double total = x[0];
      for (std::uint32_t j = 1; j < length; ++j) total = combine_elements<op, double>(total, x[j]);
      at<T>(memory, i.out)[row] = static_cast<T>(divisor == 1 ? total : total / divisor);
    }
  }
  template <class T>
  static const Decoded* reduce(const Decoded* i, std::byte* memory, const Context& context, float /*single*/,
                               double /*wide*/) {
    switch (static_cast<Reduction>(i->b)) {
      case Reduction::sum: fold<ElementOp::add, T>(*i, memory); break;
      case Reduction::mean: fold<ElementOp::add, T>(*i, memory, i->c); break;
      case Reduction::product: fold<ElementOp::multiply, T>(*i, memory); break;
      case Reduction::maximum: fold<ElementOp::maximum, T>(*i, memory); break;
      case Reduction::minimum: fold<ElementOp::minimum, T>(*i, memory); break;
    }
    return proceed(i, memory, context);
  }

  // `width` columns of the result, whose sums stay in registers.
  template <std::size_t width, class T>
  [[gnu::always_inline]] static void multiply_columns(const T* a, const T* b, T* out, std::size_t results,
                                                      std::size_t n, std::size_t k) {
    for (std::size_t done = 0; done < results; done += n, a += k) {
      std::array<T, width> sums{};
      for (std::size_t inner = 0; inner < k; ++inner) {
        for (std::size_t j = 0; j < width; ++j) sums[j] += a[inner] * b[inner * n + j];
      }
      std::memcpy(out + done, sums.data(), sizeof sums);
    }
  }
  template <class T>
  [[gnu::noinline]] static void multiply(const Decoded& i, std::byte* memory) {
    const T* a = at<T>(memory, i.a);
    const T* b = at<T>(memory, i.b);
    T* out = at<T>(memory, i.out);
    const std::size_t n = i.c / 256;
    const std::size_t k = i.c % 256;
    std::size_t j = 0;
    for (; j + 4 <= n; j += 4) multiply_columns<4>(a, b + j, out + j, i.count, n, k);
    for (; j + 2 <= n; j += 2) multiply_columns<2>(a, b + j, out + j, i.count, n, k);
    if (j < n) multiply_columns<1>(a, b + j, out + j, i.count, n, k);
  }
  template <class T>
  static const Decoded* product(const Decoded* i, std::byte* memory, const Context& context, float /*single*/,
                                double /*wide*/) {
    multiply<T>(*i, memory);
    return proceed(i, memory, context);
  }
};

// All blocks of one program.
struct DecodedCode {
  explicit DecodedCode(SmallCode code)
      : lists(std::move(code.lists)), constants(std::move(code.constants)), registers(code.registers) {
    constexpr std::size_t longest_nesting = 512;
    instructions.reserve(code.instructions.size() + code.instructions.size() / longest_nesting);
    entries.push_back({SmallMachine::pause, nullptr});
    const SmallInstruction* scalar_before = nullptr;
    bool starts_block = true;
    for (const SmallInstruction& i : code.instructions) {
      if (instructions.size() % longest_nesting == longest_nesting - 1) {
        instructions.push_back({});
        scalar_before = nullptr;
      }
      if (starts_block) block_starts.push_back(instructions.size());
      starts_block = i.form == SmallMachine::Form::stop;
      const bool is_scalar = i.form == SmallMachine::Form::map && i.count == 1 && is_inlined(i.element) && is_float(i.dtype);
      instructions.push_back({handler_of(i, is_scalar, scalar_before), i.count, i.out, i.a, i.b, i.c});
      scalar_before = is_scalar ? &i : nullptr;
    }
  }

  std::uint16_t handler_of(const SmallInstruction& i, bool is_scalar, const SmallInstruction* before) {
    using Passed = SmallMachine::Passed;
    Passed passed = Passed::none;
    if (is_scalar && before != nullptr && before->dtype == i.dtype)
      passed = before->out == i.a ? Passed::first : before->out == i.b ? Passed::second : Passed::none;
    const std::size_t form = is_scalar ? forms + static_cast<std::size_t>(passed) : static_cast<std::size_t>(i.form);
    const std::size_t variant = i.form == SmallMachine::Form::convert ? i.c : static_cast<std::size_t>(i.element);
    std::uint16_t& number = numbers[(form * dtype_count + static_cast<std::size_t>(i.dtype)) * element_table.size() + variant];
    if (number != 0) return number;
    entries.push_back(is_scalar ? SmallMachine::scalar_entry(i.element, i.dtype, passed) : SmallMachine::entry(i));
    return number = static_cast<std::uint16_t>(entries.size() - 1);
  }

  static constexpr std::size_t forms = static_cast<std::size_t>(SmallMachine::Form::stop) + 1;

  std::vector<SmallMachine::Decoded> instructions;
  std::vector<SmallMachine::Entry> entries;
  std::array<std::uint16_t, (forms + 3) * dtype_count * element_table.size()> numbers{};
  std::vector<std::size_t> block_starts;
  std::vector<std::uint32_t> lists;
  std::vector<std::byte> constants;
  BufferId registers;
};

class SmallKernel final : public Kernel {
 public:
  SmallKernel(std::shared_ptr<const DecodedCode> code, std::size_t start) : code_(std::move(code)), start_(start) {}

  void run(BufferTable buffers) const override {
    std::byte* memory = buffers[code_->registers];
    if (start_ == 0) std::ranges::copy(code_->constants, memory);
    SmallMachine::run(&code_->instructions[start_], memory, {code_->entries.data(), buffers, code_->lists.data()});
  }

 private:
  std::shared_ptr<const DecodedCode> code_;
  std::size_t start_;
};

}  // namespace
}  // namespace cpu

std::vector<std::unique_ptr<Kernel>> host_small_kernels(SmallCode code) {
  const auto decoded = std::make_shared<const cpu::DecodedCode>(std::move(code));
  std::vector<std::unique_ptr<Kernel>> kernels;
  for (const std::size_t start : decoded->block_starts) kernels.push_back(std::make_unique<cpu::SmallKernel>(decoded, start));
  return kernels;
}

}  // namespace tape::detail

// The handlers of SmallCode.
#include <algorithm>
#include <utility>

#include "kernels/cpu/simd/vector_math.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class T>
struct ScalarMath {
  using Element = T;
  using Value = T;
  static bool any(bool holds) { return holds; }
  static T abs(T x) { return std::abs(x); }
  static T sqrt(T x) { return std::sqrt(x); }
};

class SmallHandlers {
 public:
  using Vector = VectorMath<float>::Value;  // or its bits, for float64
  using Step = const SmallStep* (*)(const SmallStep* i, std::byte* memory, const SmallContext& context,
                                    float single, double wide, Vector vector);

  static Step find(const SmallInstruction& i, Passed passed) {
    using Form = SmallInstruction::Form;
    const bool single = i.dtype == DType::float32;
    switch (i.form) {
      case Form::map: return is_inlined(i.element) && is_float(i.dtype) ? find_inlined(i, passed) : call_loop;
      case Form::convert: return call_loop;
      case Form::splat:
      case Form::collect:
      case Form::load:
      case Form::store: {
        const std::int64_t bytes = size_of(i.dtype);
        if (bytes > 2) return bytes == 4 ? mover<std::uint32_t>(i.form) : mover<std::uint64_t>(i.form);
        return bytes == 1 ? mover<std::uint8_t>(i.form) : mover<std::uint16_t>(i.form);
      }
      case Form::reduce: return single ? reduce<float> : reduce<double>;
      case Form::product: return single ? product<float> : product<double>;
      case Form::stop: break;
    }
    return stop;
  }

  [[gnu::always_inline]] static const SmallStep* run(const SmallStep* i, std::byte* memory,
                                                     const SmallContext& context, float single = 0,
                                                     double wide = 0, Vector vector = Vector{}) {
    return reinterpret_cast<Step>(context.entries[i->entry].handler)(i, memory, context, single, wide,
                                                                     vector);
  }

 private:
  [[gnu::always_inline]] static const SmallStep* proceed(const SmallStep* i, std::byte* memory,
                                                         const SmallContext& context) {
    return run(i + 1, memory, context);
  }
  template <class Bits>
  static Step mover(SmallInstruction::Form form) {
    using Form = SmallInstruction::Form;
    if (form == Form::splat || form == Form::collect)
      return form == Form::splat ? splat<Bits> : collect<Bits>;
    return form == Form::load ? load<Bits> : store<Bits>;
  }
  template <class T>
  static T* at(std::byte* memory, std::uint32_t offset) {
    return reinterpret_cast<T*>(memory + offset);
  }

  static const SmallStep* stop(const SmallStep* i, std::byte* /*memory*/, const SmallContext& /*context*/,
                               float /*single*/, double /*wide*/, Vector /*vector*/) {
    return i;
  }

  template <ElementOp op, class T, Passed passed>
  [[gnu::flatten]] static const SmallStep* on_scalar(const SmallStep* i, std::byte* memory,
                                                     const SmallContext& context, float single, double wide,
                                                     Vector vector) {
    const T last = std::same_as<T, float> ? single : static_cast<T>(wide);
    const T a = passed == Passed::first ? last : *at<T>(memory, i->a);
    const T b = passed == Passed::second ? last : *at<T>(memory, i->b);
    const T result = FloatFunctions<ScalarMath<T>>::template evaluate<op>(a, b, *at<T>(memory, i->c));
    *at<T>(memory, i->out) = result;
    if constexpr (std::same_as<T, float>) {
      return run(i + 1, memory, context, result, wide, vector);
    } else {
      return run(i + 1, memory, context, single, result, vector);
    }
  }

  template <ElementOp op, class T, Passed passed>
  [[gnu::flatten]] static const SmallStep* on_vector(const SmallStep* i, std::byte* memory,
                                                     const SmallContext& context, float single, double wide,
                                                     Vector vector) {
    using Math = VectorMath<T>;
    const auto input = [&](std::uint32_t offset, bool is_passed) {
      return is_passed ? reinterpret_cast<typename Math::Value>(vector)
                       : Math::load(at<T>(memory, offset), Math::lanes);
    };
    const auto result = FloatFunctions<Math>::template evaluate<op>(
        input(i->a, passed == Passed::first), input(i->b, passed == Passed::second), input(i->c, false));
    Math::store(at<T>(memory, i->out), result, Math::lanes);
    return run(i + 1, memory, context, single, wide, reinterpret_cast<Vector>(result));
  }

  // Registers are whole vectors, so the last one is read and written whole too. Its spare lanes are cleared,
  // or they could be subnormals, which some processors handle slowly.
  template <ElementOp op, class T>
  [[gnu::flatten]] static const SmallStep* on_vectors(const SmallStep* i, std::byte* memory,
                                                      const SmallContext& context, float single, double wide,
                                                      Vector vector) {
    using Math = VectorMath<T>;
    using V = typename Math::Value;
    const SmallStep step = *i;
    const auto compute = [&](std::int64_t first, typename Math::Mask used) {
      const auto input = [&](std::uint32_t offset) {
        return reinterpret_cast<V>(
            reinterpret_cast<typename Math::Mask>(Math::load(at<T>(memory, offset) + first, Math::lanes)) &
            used);
      };
      Math::store(at<T>(memory, step.out) + first,
                  FloatFunctions<Math>::template evaluate<op>(input(step.a), input(step.b), input(step.c)),
                  Math::lanes);
    };
    std::int64_t first = 0;
    for (; first + Math::lanes < step.count; first += Math::lanes) compute(first, ~typename Math::Mask{});
    compute(first, Math::first_lanes(step.count - first));
    return run(i + 1, memory, context, single, wide, vector);
  }

  template <ElementOp op, class T>
  static Step inlined(std::size_t count, Passed passed) {
    constexpr Passed second = traits_of(op).arity > 1 ? Passed::second : Passed::none;
    static constexpr std::array<Step, 3> scalars = {
        on_scalar<op, T, Passed::none>, on_scalar<op, T, Passed::first>, on_scalar<op, T, second>};
    static constexpr std::array<Step, 3> vectors = {
        on_vector<op, T, Passed::none>, on_vector<op, T, Passed::first>, on_vector<op, T, second>};
    if (count == 1) return scalars[static_cast<std::size_t>(passed)];
    return count == VectorMath<T>::lanes ? vectors[static_cast<std::size_t>(passed)] : on_vectors<op, T>;
  }
  template <ElementOp op>
  static Step inlined_if_it_is([[maybe_unused]] const SmallInstruction& i, [[maybe_unused]] Passed passed) {
    if constexpr (is_inlined(op)) {
      return i.dtype == DType::float32 ? inlined<op, float>(i.count, passed)
                                       : inlined<op, double>(i.count, passed);
    } else {
      return nullptr;
    }
  }
  static Step find_inlined(const SmallInstruction& i, Passed passed) {
    static constexpr auto finders = []<std::size_t... ops>(std::index_sequence<ops...>) {
      return std::array{inlined_if_it_is<static_cast<ElementOp>(ops)>...};
    }(std::make_index_sequence<element_table.size()>());
    return finders[static_cast<std::size_t>(i.element)](i, passed);
  }

  static const SmallStep* call_loop(const SmallStep* i, std::byte* memory, const SmallContext& context,
                                    float /*single*/, double /*wide*/, Vector /*vector*/) {
    {
      // It ends before the next step, which can then be a jump.
      const std::array<const void*, 3> inputs = {memory + i->a, memory + i->b, memory + i->c};
      context.entries[i->entry].loop(inputs.data(), memory + i->out, i->count);
    }
    return proceed(i, memory, context);
  }

  template <class Bits>
  static const SmallStep* splat(const SmallStep* i, std::byte* memory, const SmallContext& context,
                                float /*single*/, double /*wide*/, Vector /*vector*/) {
    std::fill_n(at<Bits>(memory, i->out), i->count, Bits{*at<Bits>(memory, i->a)});
    return proceed(i, memory, context);
  }

  template <class Bits>
  static const SmallStep* collect(const SmallStep* i, std::byte* memory, const SmallContext& context,
                                  float /*single*/, double /*wide*/, Vector /*vector*/) {
    const std::uint32_t* list = context.lists + i->b;
    Bits* out = at<Bits>(memory, i->out);
    const std::size_t count = i->count;
    std::size_t j = 0;
    // A vector that is stored in pieces would stall the step that loads it.
    if constexpr (sizeof(Bits) >= 4) {
      constexpr std::size_t lanes = register_bytes / sizeof(Bits);
      for (; j + lanes <= count; j += lanes) {
        const auto whole = [&]<std::size_t... lane>(std::index_sequence<lane...>) {
          return typename Register<Bits>::Type{*at<Bits>(memory, list[j + lane])...};
        }(std::make_index_sequence<lanes>());
        std::memcpy(out + j, &whole, sizeof whole);
      }
    }
    for (; j < count; ++j) out[j] = *at<Bits>(memory, list[j]);
    return proceed(i, memory, context);
  }

  static std::byte* outside(const SmallStep& i, const SmallContext& context, BufferId buffer) {
    return context.buffers[buffer] + static_cast<std::int64_t>(std::uint64_t{i.c} << 32U | i.b);
  }
  template <class Bits>
  static void move(const std::byte* from, std::byte* to, std::size_t count) {
    count == 1 ? std::memcpy(to, from, sizeof(Bits)) : std::memcpy(to, from, count * sizeof(Bits));
  }
  template <class Bits>
  static const SmallStep* load(const SmallStep* i, std::byte* memory, const SmallContext& context,
                               float /*single*/, double /*wide*/, Vector /*vector*/) {
    move<Bits>(outside(*i, context, i->a), memory + i->out, i->count);
    return proceed(i, memory, context);
  }
  template <class Bits>
  static const SmallStep* store(const SmallStep* i, std::byte* memory, const SmallContext& context,
                                float /*single*/, double /*wide*/, Vector /*vector*/) {
    move<Bits>(memory + i->a, outside(*i, context, i->out), i->count);
    return proceed(i, memory, context);
  }

  template <ElementOp op, class T>
  static void fold(const SmallStep& i, std::byte* memory, double divisor = 1) {
    const T* x = at<T>(memory, i.a);
    const std::uint32_t length = i.c;
    for (std::size_t row = 0; row < i.count; ++row, x += length) {
      double total = x[0];
      for (std::uint32_t j = 1; j < length; ++j) total = combine_elements<op, double>(total, x[j]);
      at<T>(memory, i.out)[row] = static_cast<T>(divisor == 1 ? total : total / divisor);
    }
  }
  template <class T>
  static const SmallStep* reduce(const SmallStep* i, std::byte* memory, const SmallContext& context,
                                 float /*single*/, double /*wide*/, Vector /*vector*/) {
    switch (static_cast<Reduction>(i->b)) {
      case Reduction::sum: fold<ElementOp::add, T>(*i, memory); break;
      case Reduction::mean: fold<ElementOp::add, T>(*i, memory, i->c); break;
      case Reduction::product: fold<ElementOp::multiply, T>(*i, memory); break;
      case Reduction::maximum: fold<ElementOp::maximum, T>(*i, memory); break;
      case Reduction::minimum: fold<ElementOp::minimum, T>(*i, memory); break;
      case Reduction::norm: break;  // its op is never fused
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
  [[gnu::noinline]] static void multiply(const SmallStep& i, std::byte* memory) {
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
  static const SmallStep* product(const SmallStep* i, std::byte* memory, const SmallContext& context,
                                  float /*single*/, double /*wide*/, Vector /*vector*/) {
    multiply<T>(*i, memory);
    return proceed(i, memory, context);
  }
};

}  // namespace

SmallEntry find_small_entry(const SmallInstruction& instruction, Passed passed) {
  SmallEntry entry{reinterpret_cast<Handler>(SmallHandlers::find(instruction, passed))};
  if (instruction.form == SmallInstruction::Form::map)
    entry.loop = host_element_loop(instruction.element, instruction.dtype);
  if (instruction.form == SmallInstruction::Form::convert)
    entry.loop = find_convert_loop(instruction.dtype, static_cast<DType>(instruction.c));
  return entry;
}

const SmallStep* run_small_steps(const SmallStep* first, std::byte* registers, const SmallContext& context) {
  return SmallHandlers::run(first, registers, context);
}

}  // namespace tape::detail::cpu::TAPE_SIMD

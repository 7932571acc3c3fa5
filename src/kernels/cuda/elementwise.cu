// Add and every other elementwise op. The op is an argument, and all threads take the same branch on it: a
// kernel for each op and dtype would be hundreds of them to compile and to load.
#include "kernels/cuda/device_math.cuh"
#include "kernels/cuda/map.cuh"

namespace tape::detail::cuda {
namespace {

constexpr ElementOp first_element_op = ElementOp::negative;
constexpr auto last_arithmetic_op = static_cast<ElementOp>(static_cast<int>(ElementOp::equal) - 1);

// A few instructions, so that a call would cost more than the work.
constexpr bool is_light(ElementOp op) {
  using enum ElementOp;
  return (op <= clip && op != pow) || op == leaky_relu || op == chain || op == chain_ratio ||
         op == tanh_grad || op == sigmoid_grad || op == relu_grad;
}

template <class T>
__device__ __attribute__((noinline)) T evaluate_heavy(ElementOp chosen, T a, T b, T c) {
  return select_case<first_element_op, last_arithmetic_op>(chosen, [=]<ElementOp op>() {
    if constexpr (is_light(op)) {
      return a;
    } else {
      return DeviceFunctions<T>::template evaluate<op>(a, b, c);
    }
  });
}

template <class T>
struct HeavyArithmetic {
  static constexpr int lanes = lanes_of<T>;
  ElementOp op;

  __device__ void operator()(const MapCursor<lanes>& at) const {
    const auto a = at.template load_widened<T>(1);
    const auto b = at.template load_widened<T>(2);
    const auto c = at.template load_widened<T>(3);
    at.store(Pack<T>::of([&](int i) { return convert<T>(evaluate_heavy(op, a[i], b[i], c[i])); }));
  }
};

template <class T>
struct LightArithmetic {
  static constexpr int lanes = std::min(lanes_of<T>, 8);
  static constexpr ElementOp last_op = std::integral<T> ? ElementOp::clip : last_arithmetic_op;
  using Values = Pack<Computed<T>, lanes>;
  ElementOp chosen;

  __device__ void operator()(const MapCursor<lanes>& at) const {
    const Values a = at.template load_widened<T>(1);
    const Values b = at.template load_widened<T>(2);
    const Values c = at.template load_widened<T>(3);
    const Values result = select_case<first_element_op, last_op>(chosen, [&]<ElementOp op>() {
      if constexpr (std::integral<T>) {
        return Values::of([&](int i) { return integer_function<op>(a[i], b[i], c[i]); });
      } else if constexpr (is_light(op)) {
        return Values::of(
            [&](int i) { return DeviceFunctions<Computed<T>>::template evaluate<op>(a[i], b[i], c[i]); });
      } else {
        return a;
      }
    });
    at.store(Pack<T, lanes>::of([&](int i) { return convert<T>(result[i]); }));
  }
};

template <class T>
struct Comparison {
  static constexpr int lanes = std::min(lanes_of<T>, 8);
  ElementOp chosen;

  __device__ void operator()(const MapCursor<lanes>& at) const {
    const auto a = at.template load_widened<T>(1);
    const auto b = at.template load_widened<T>(2);
    at.store(select_case<ElementOp::equal, ElementOp::less_equal>(chosen, [&]<ElementOp op>() {
      return Pack<std::uint8_t, lanes>::of([&](int i) { return compare_elements<op>(a[i], b[i]); });
    }));
  }
};

template <class Bits>
struct Selection {
  static constexpr int lanes = std::min(lanes_of<Bits>, 8);

  __device__ void operator()(const MapCursor<lanes>& at) const {
    const auto condition = at.template load<std::uint8_t>(1);
    const auto if_true = at.template load<Bits>(2);
    const auto if_false = at.template load<Bits>(3);
    at.store(Pack<Bits, lanes>::of([&](int i) { return condition[i] != 0 ? if_true[i] : if_false[i]; }));
  }
};

}  // namespace

void CudaBackend::elementwise(ElementOp op, Views inputs, const View& out) {
  if (out.size == 0) return;
  const Queue queue(gpu_);
  if (op == ElementOp::where) {
    return visit_size(size_of(out.dtype),
                      [&]<class Bits>() { map_packs(queue, out, inputs, Selection<Bits>{}); });
  }
  visit_stored(is_comparison(op) ? inputs[0]->dtype : out.dtype, [&]<class T>() {
    if (is_comparison(op)) return map_packs(queue, out, inputs, Comparison<T>{op});
    if constexpr (!std::integral<T>) {
      if (!is_light(op)) return map_packs(queue, out, inputs, HeavyArithmetic<T>{op});
    }
    map_packs(queue, out, inputs, LightArithmetic<T>{op});
  });
}

}  // namespace tape::detail::cuda

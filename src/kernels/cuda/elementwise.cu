// Add and every other elementwise op. The op is an argument: a kernel for each op and dtype would be hundreds
// of them to compile and to load.
#include "kernels/cuda/element_choice.cuh"
#include "kernels/cuda/map.cuh"

namespace tape::detail::cuda {
namespace {

// A kernel takes the registers of its neediest op, so the special functions have one to themselves.
template <class T, bool special>
struct HeavyArithmetic {
  static constexpr int lanes = lanes_of<T>;
  ElementOp op;

  __device__ void operator()(const MapCursor<lanes>& at) const {
    const auto a = at.template load_widened<T>(1);
    const auto b = at.template load_widened<T>(2);
    const auto c = at.template load_widened<T>(3);
    at.store(Pack<T>::of([&](int i) { return convert<T>(evaluate_heavy<special>(op, a[i], b[i], c[i])); }));
  }
};

template <class T>
struct LightArithmetic {
  static constexpr int lanes = std::min(lanes_of<T>, 8);
  using Values = Pack<Computed<T>, lanes>;
  ElementOp chosen;

  __device__ void operator()(const MapCursor<lanes>& at) const {
    const Values a = at.template load_widened<T>(1);
    const Values b = at.template load_widened<T>(2);
    const Values c = at.template load_widened<T>(3);
    const Values result = evaluate_light(chosen, a, b, c);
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
    at.store(compare_packs<std::uint8_t>(chosen, a, b));
  }
};

template <class Bits>
struct SelectionByMask {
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
  if (op == ElementOp::where) {
    return visit_size(size_of(out.dtype),
                      [&]<class Bits>() { map_packs(gpu_, out, inputs, SelectionByMask<Bits>{}); });
  }
  visit_stored(is_comparison(op) ? inputs[0]->dtype : out.dtype, [&]<class T>() {
    if (is_comparison(op)) return map_packs(gpu_, out, inputs, Comparison<T>{op});
    if constexpr (!std::integral<T>) {
      if (is_special(op)) return map_packs(gpu_, out, inputs, HeavyArithmetic<T, true>{op});
      if (traits_of(op).cost != ElementTraits::Cost::light)
        return map_packs(gpu_, out, inputs, HeavyArithmetic<T, false>{op});
    }
    map_packs(gpu_, out, inputs, LightArithmetic<T>{op});
  });
}

}  // namespace tape::detail::cuda

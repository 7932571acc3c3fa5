// oneDNN's products of bfloat16 factors, into float32.
#include <array>

#include "kernels/cpu/onednn.h"
#include "kernels/cpu/onednn_plans.h"

namespace tape::detail::cpu {

#ifdef TAPE_WITH_ONEDNN

namespace {

class ProductPlan {
 public:
  using Key = std::array<std::int64_t, 6>;
  static Key key_of(const Gemm& product) {
    const auto layout = [](const MatrixOperand& x) { return x.transposed ? -x.leading : x.leading; };
    return {product.m, product.n, product.k, layout(product.a), layout(product.b), product.out_leading};
  }

  explicit ProductPlan(const Gemm& product)
      : a_(matrix_layout(product.m, product.k, product.a_dtype, product.a)),
        b_(matrix_layout(product.k, product.n, product.b_dtype, product.b)),
        out_(matrix_layout(product.m, product.n, product.dtype, {product.out, product.out_leading, false})) {
    const auto chosen = primitive_describer<dnnl::matmul>()(a_, b_, out_);
    if (is_fast(chosen)) step_ = {dnnl::primitive(chosen), chosen.scratchpad_desc()};
  }

  bool usable() const { return static_cast<bool>(step_.primitive); }

  void run(const Gemm& product) const {
    dnnl::stream stream(dnnl_engine());
    step_.run(stream, {{DNNL_ARG_SRC, {a_, dnnl_engine(), const_cast<std::byte*>(product.a.data)}},
                       {DNNL_ARG_WEIGHTS, {b_, dnnl_engine(), const_cast<std::byte*>(product.b.data)}},
                       {DNNL_ARG_DST, {out_, dnnl_engine(), product.out}}});
  }

 private:
  static DnnlLayout matrix_layout(std::int64_t rows, std::int64_t columns, DType dtype,
                                  const MatrixOperand& x) {
    return {{rows, columns},
            dnnl_type(dtype),
            dnnl::memory::dims{x.transposed ? 1 : x.leading, x.transposed ? x.leading : 1}};
  }

  DnnlLayout a_, b_, out_;
  DnnlStep step_;
};

bool finds_bfloat16_instructions() {
  constexpr unsigned needed = dnnl_cpu_isa_avx512_core_bf16;
  const ForkBarrier barrier;
  return onednn_in_use() && cpu_is_unlimited() && (dnnl_get_effective_cpu_isa() & needed) == needed;
}

}  // namespace

bool onednn_has_bfloat16() { return made_once<finds_bfloat16_instructions>(); }

// Its kernels hold offsets in 32 bits.
bool onednn_bfloat16_gemm(const Gemm& product, int threads) {
  constexpr std::int64_t most_elements = std::int64_t{1} << 29;
  const auto span = [](const MatrixOperand& x, std::int64_t rows, std::int64_t columns) {
    return x.leading * (x.transposed ? columns : rows);
  };
  return std::max({span(product.a, product.m, product.k), span(product.b, product.k, product.n),
                   product.m * product.out_leading}) < most_elements &&
         run_plan<ProductPlan>("product", product, threads);
}

#else

bool onednn_has_bfloat16() { return false; }
bool onednn_bfloat16_gemm(const Gemm& /*product*/, int /*threads*/) { return false; }

#endif

}  // namespace tape::detail::cpu

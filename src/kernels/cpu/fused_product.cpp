#include "kernels/cpu/matmul.h"
#include "tape/core/fusion.h"
#include "tape/core/tensor_impl.h"

namespace tape::detail {
namespace cpu {
namespace {

class ProductKernel final : public Kernel {
 public:
  explicit ProductKernel(FusedProduct product)
      : product_(std::move(product)), a_(as_matrix(product_.a.view)), b_(as_matrix(product_.b.view)) {
    const View& out = product_.out.view;
    gemm_ = {out.dtype, out.shape[0], out.shape[1], product_.a.view.shape[1], {}, {}, nullptr,
             out.shape[0] > 1 ? out.strides[0] : out.shape[1]};
    gemm_.addend_leading = product_.addend ? product_.addend->view.strides[0] : 0;
    gemm_.rectifies = product_.rectifies;
  }

  void run(BufferTable buffers) const override {
    Gemm product = gemm_;
    Tensor a_copy, b_copy;
    product.a = operand(product_.a, a_, buffers, a_copy);
    product.b = operand(product_.b, b_, buffers, b_copy);
    product.out = product_.out.address(buffers);
    if (product_.addend) product.addend = product_.addend->address(buffers);
    gemm(product);
  }

 private:
  static MatrixOperand operand(const BufferView& x, const std::optional<MatrixOperand>& in_place,
                               BufferTable buffers, Tensor& copy) {
    if (in_place) return {x.address(buffers), in_place->leading, in_place->transposed};
    copy = copy_of(x.at(buffers), x.view.dtype);
    return {impl_of(copy).data, x.view.shape[1], false};
  }

  FusedProduct product_;
  std::optional<MatrixOperand> a_, b_;
  Gemm gemm_{};
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Kernel> host_product_kernel(FusedProduct product) {
  return std::make_unique<cpu::ProductKernel>(std::move(product));
}

}  // namespace tape::detail

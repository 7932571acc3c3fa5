#include "kernels/cpu/matmul.h"
#include "tape/core/fusion.h"
#include "tape/core/tensor_impl.h"

namespace tape::detail {
namespace cpu {
namespace {

// With no addresses yet. A factor that cannot be read where it lies is taken to be a dense copy.
Gemm gemm_for(const FusedProduct& product) {
  const auto matrix = [](const View& x) {
    return as_matrix(x).value_or(MatrixOperand{nullptr, x.shape[1], false});
  };
  const View& out = product.out.view;
  return {.dtype = out.dtype,
          .m = out.shape[0],
          .n = out.shape[1],
          .k = product.a.view.shape[1],
          .a = matrix(product.a.view),
          .b = matrix(product.b.view),
          .out = nullptr,
          .out_leading = out.shape[0] > 1 ? out.strides[0] : out.shape[1],
          .addend_leading = product.addend ? product.addend->view.strides[0] : 0,
          .rectifies = product.rectifies};
}

class ProductKernel final : public Kernel {
 public:
  explicit ProductKernel(const FusedProduct& product)
      : gemm_(gemm_for(product)), a_(product.a), b_(product.b), out_(product.out) {
    if (product.addend) addend_ = *product.addend;
    if (product.workspace) workspace_ = *product.workspace;
    workspace_bytes_ = product.workspace ? product.workspace->view.bytes() : 0;
  }

  void run(BufferTable buffers) const override {
    Gemm product = gemm_;
    Tensor a_copy, b_copy;
    product.a.data = a_.address(buffers, a_copy);
    product.b.data = b_.address(buffers, b_copy);
    product.out = out_.address(buffers);
    if (addend_) product.addend = addend_->address(buffers);
    gemm(product, {workspace_ ? workspace_->address(buffers) : nullptr, workspace_bytes_});
  }

 private:
  struct Factor {
    explicit Factor(const BufferView& x)
        : at(x), awkward(as_matrix(x.view) ? nullptr : std::make_unique<BufferView>(x)) {}
    const std::byte* address(BufferTable buffers, Tensor& copy) const {
      if (awkward == nullptr) return at.address(buffers);
      copy = copy_of(awkward->at(buffers), awkward->view.dtype);
      return impl_of(copy).data;
    }

    BufferAddress at;
    std::unique_ptr<BufferView> awkward;
  };

  Gemm gemm_;
  Factor a_, b_;
  BufferAddress out_;
  std::optional<BufferAddress> addend_, workspace_;
  std::size_t workspace_bytes_;
};

}  // namespace
}  // namespace cpu

std::optional<std::int64_t> host_product_workspace(const FusedProduct& product) {
  const bool copies = !cpu::as_matrix(product.a.view) || !cpu::as_matrix(product.b.view);
  return copies ? std::nullopt : cpu::gemm_workspace(cpu::gemm_for(product));
}

std::unique_ptr<Kernel> host_product_kernel(const FusedProduct& product) {
  return std::make_unique<cpu::ProductKernel>(product);
}

}  // namespace tape::detail

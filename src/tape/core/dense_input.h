#pragma once

#include "tape/core/tensor_impl.h"

namespace tape::detail {

// A view as it is if that is dense and of `dtype`, and a converted copy otherwise.
class DenseInput : Pinned {
 public:
  explicit DenseInput(const View& view) : DenseInput(view, view.dtype) {}
  DenseInput(const View& view, DType dtype)
      : copy_(view.dense && view.dtype == dtype ? Tensor() : copy_of(view, dtype)),
        view_(copy_.defined() ? impl_of(copy_) : view) {}

  const View& operator*() const { return view_; }
  const View* operator->() const { return &view_; }

 private:
  Tensor copy_;
  const View& view_;
};

}  // namespace tape::detail

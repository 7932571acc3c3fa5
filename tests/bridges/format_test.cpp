#include <fmt/ranges.h>
#include <tape/format.h>

#include "support/checks.h"

TEST_CASE("fmt prints what a stream does") {
  const Tensor x = tensor({{1.5, 2}, {3, 4}});
  CHECK(fmt::format("{}", x) == "[[1.5,   2],\n [  3,   4]]");
  CHECK(fmt::format("{} {} {}", x.shape(), x.dtype(), x.device()) == "[2, 2] float32 cpu");
  CHECK(fmt::format("{:*>8}|{:7}|", Device::cuda(1), DType::int32) == "**cuda:1|int32  |");
  CHECK(fmt::format("{}", fmt::join(Tensors{x[1], sum(x)}, "; ")) == "[3, 4]; 10.5");
  CHECK(throws<InvalidArgument>([] { return fmt::format("{}", Tensor()); }, {"undefined"}));
}

// oneDNN's generated code under guard pages. TAPE_TEST_SHAPES sets how many shapes each test tries.
#include "kernels/library_shapes.h"

#include "kernels/hard_conditions.h"

namespace {

void for_each_guarded_seed(const std::function<void(unsigned seed)>& check) {
  const char* setting = std::getenv("TAPE_TEST_SHAPES");
  detail::Thresholds eager = detail::usual_thresholds;
  eager.least_onednn_product = eager.least_onednn_convolution = 1;
  eager.least_bfloat16_product = eager.least_uses_of_rounded_factor = 1;
  const WithThresholds scope(eager);
  for (unsigned seed = 0; seed < (setting != nullptr ? std::stoul(setting) : 60); ++seed) {
    const ThreadCount threads(seed % 5 < 3 ? 1 : 2 + static_cast<int>(seed % 2));
    const GuardPages guard(seed % 4 != 0);
    check(seed);
  }
}

void check_every_part(const ConvShapes& shapes) {
  INFO(shapes.describe());
  for (int part = 0; part < 3; ++part) CHECK(shapes.is_right(part));
}

}  // namespace

TEST_CASE("convolutions stay inside their buffers, and agree with float64", "[library]") {
  for_each_guarded_seed([](unsigned seed) { check_every_part(ConvShapes::random(seed)); });
}

TEST_CASE("the convolutions on which oneDNN overruns its buffers are right", "[library]") {
  const GuardPages guard(true);
  check_every_part({{4, 224, 224, 8}, {1, 1, 8, 64}, {2}});
  check_every_part({{1, 36, 56, 2}, {1, 1, 2, 6}, {2}});
  check_every_part({{1, 36, 1, 1699}, {4, 1, 1699, 45}, {}});
  check_every_part({{4, 8, 3, 2}, {2, 2, 2, 544}, {}});
  check_every_part({{2, 3, 5, 176}, {1, 1, 44, 2176}, {2}});
}

TEST_CASE("the bfloat16 convolutions that oneDNN gets wrong are right", "[library]") {
  const ConvShapes shapes{{8, 45, 2, 32}, {3, 3, 32, 48}, {4, Padding::same}};
  CHECK(shapes.is_right(2, DType::bfloat16));
}

TEST_CASE("products stay inside their buffers, and agree with float64", "[library]") {
  for_each_guarded_seed([](unsigned seed) {
    const ProductShapes shapes = ProductShapes::random(seed);
    INFO(shapes.describe());
    CHECK(shapes.is_right());
  });
}

TEST_CASE("bfloat16 kernels stay inside their buffers, and agree with float64", "[library]") {
  for_each_guarded_seed([](unsigned seed) {
    const PrecisionScope scope(seed % 3 == 0 ? Precision::full : Precision::bfloat16);
    const DType dtype = seed % 3 == 0 ? DType::bfloat16 : DType::float32;
    const ProductShapes product = ProductShapes::random(seed);
    INFO(product.describe());
    CHECK(product.is_right(dtype));
    ConvShapes conv = ConvShapes::random(seed);
    const auto in_registers = [](std::int64_t channels) { return (channels + 15) / 16 * 16; };
    conv.filter = {conv.filter[0], conv.filter[1], in_registers(conv.filter[2]),
                   in_registers(conv.filter[3])};
    conv.image = {conv.image[0], conv.image[1], conv.image[2], conv.filter[2]};
    INFO(conv.describe());
    for (int part = 0; part < 3; ++part) CHECK(conv.is_right(part, dtype));
  });
}

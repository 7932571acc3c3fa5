#include <array>
#include <sstream>

#include "support/checks.h"

namespace {

template <class T>
std::string text_of(const T& value) {
  std::ostringstream out;
  out << value;
  return out.str();
}

template <class Index>
concept IndexesWith = requires(Tensor m, Index i) { m[i]; };
template <class Axis>
concept SumsAlong = requires(Tensor m, Axis axis) { sum(m, axis); };
template <class Bound>
concept CountsWith = requires(Bound bound) { arange(bound, bound); };
template <class T>
concept AssignsToElement = requires(T m) { m[0] = m; };

static_assert(IndexesWith<std::size_t> && IndexesWith<short> && !IndexesWith<double> && !IndexesWith<bool>);
static_assert(SumsAlong<std::size_t> && !SumsAlong<bool> && !SumsAlong<double>);
static_assert(CountsWith<unsigned> && !CountsWith<float>);
static_assert(!AssignsToElement<Tensor>);
static_assert(!std::is_copy_constructible_v<GradientTape> &&
              !std::is_copy_constructible_v<GradientTape::Pause> &&
              !std::is_copy_constructible_v<NoRecording> && !std::is_copy_constructible_v<DeviceScope> &&
              !std::is_copy_constructible_v<ForwardAccumulator> &&
              !std::is_copy_constructible_v<CheckNumerics>);

}  // namespace

TEST_CASE("braces give the shape, and the type gives the dtype") {
  CHECK(tensor(3).shape() == Shape{});
  CHECK(tensor({3}).shape() == Shape{1});
  CHECK(tensor({}).shape() == Shape{0});
  CHECK(tensor<int>({{0}, {1}}).shape() == Shape{2, 1});
  CHECK(tensor({{}, {}}).shape() == Shape{2, 0});
  CHECK(tensor<bool>({true, false}).dtype() == DType::boolean);
  CHECK(tensor<long long>(1).dtype() == DType::int64);
  CHECK(tensor<std::int64_t>(INT64_MAX).item<std::int64_t>() == INT64_MAX);
  CHECK(throws<InvalidArgument>([] { return tensor({{1, 2}, {3}}); }, {"ragged"}));
  CHECK(throws<InvalidArgument>([] { return tensor({1, {2}}); }, {"ragged"}));
  CHECK(throws<InvalidArgument>([] { return tensor<int>({1.5}); }, {"1.5", "int32"}));
}

TEST_CASE("from_span copies, and checks the count") {
  std::array<double, 4> values = {1, 2, 3, 4};
  const Tensor x = from_span(values, {values.size() / 2, 2});
  values[0] = 9;
  CHECK(same(x, tensor<double>({{1, 2}, {3, 4}})));
  CHECK(throws<InvalidArgument>([&] { return from_span(values, {3}); }, {"[3]", "4"}));
}

TEST_CASE("elements are read as any arithmetic type") {
  const Tensor x = transpose(tensor({{-1.5, 0}, {70000, 2}}));
  CHECK(x.to_vector<float>() == std::vector<float>{-1.5, 70000, 0, 2});
  CHECK(x.to_vector<bool>() == std::vector<bool>{true, true, false, true});
  CHECK(x.to_vector<short>() == std::vector<short>{-1, 32767, 0, 2});
  CHECK(x.to_vector<std::size_t>() == std::vector<std::size_t>{0, 70000, 0, 2});
  CHECK(x[-1][1].item<long double>() == 2);
  CHECK(throws<InvalidArgument>([&] { return x.item<float>(); }, {"[2, 2]"}));
  CHECK(throws<IndexError>([&] { return x[2]; }, {"2", "[2, 2]"}));
  CHECK(throws<InvalidArgument>([&] { return x.dim(2); }));
  CHECK(throws<InvalidArgument>([&] { return x.shape()[2]; }));
}

TEST_CASE("every use of an undefined tensor throws") {
  const Tensor none;
  CHECK_FALSE(none.defined());
  CHECK(throws<InvalidArgument>([&] { return none.shape(); }, {"undefined"}));
  CHECK(throws<InvalidArgument>([&] { return none.to_vector<int>(); }));
  CHECK(throws<InvalidArgument>([&] { return text_of(none); }));
  CHECK(throws<InvalidArgument>([&] { return 1 + none; }, {"add", "tensor_test.cpp"}));
  CHECK(throws<InvalidArgument>([&] { return Variable(none); }));
}

TEST_CASE("sizes past the limits are refused") {
  CHECK(zeros(std::vector<int>(16, 1)).rank() == 16);
  CHECK(throws<InvalidArgument>([] { return zeros(std::vector<int>(17, 1)); }, {"16"}));
  CHECK(throws<InvalidArgument>([] { return zeros({-1}); }, {"negative"}));
  CHECK(throws<InvalidArgument>([] { return zeros({0, 1LL << 40, 1LL << 40}); }, {"overflows"}));
  CHECK(throws<OutOfMemory>([] { return zeros({1LL << 50}); }));
  CHECK(near(ones({2}) + 1, {2, 2}));
}

TEST_CASE("tensors print as NumPy's do") {
  CHECK(text_of(tensor(0.1)) == "0.1");
  CHECK(text_of(tensor({{1, -2.5}, {not_a_number, infinity}})) == "[[   1, -2.5],\n [ nan,  inf]]");
  CHECK(text_of(tensor<bool>({true, false})) == "[ true, false]");
  CHECK(text_of(reshape(arange(0, 4), {2, 1, 2})) == "[[[0, 1]],\n\n [[2, 3]]]");
  CHECK(text_of(arange(0, 2000)) == "[   0,    1,    2, ..., 1997, 1998, 1999]");
  CHECK(text_of(zeros({0, 3})) == "[] of shape [0, 3]");
  CHECK(text_of(broadcast_to(1, {1 << 20, 1 << 20})).size() < 300);
  CHECK(text_of(broadcast_to(1, std::vector<int>(16, 6))).size() < 100000);
  CHECK(text_of(Shape{2, 3}) == "[2, 3]");
  CHECK(text_of(DType::bfloat16) == "bfloat16");
  CHECK(text_of(Device::cuda(1)) == "cuda:1");
}

TEST_CASE("an absent device is refused with the reason") {
  const Device absent = Device::cuda(cuda_device_count());
  CHECK(throws<DeviceError>([&] { const DeviceScope scope(absent); }, {"cuda"}));
  CHECK(throws<DeviceError>([&] { return ones({2}).to(absent); }));
  CHECK(default_device() == Device::cpu());
  CHECK(near(slope([](const Tensor& x) { return x.to(Device::cpu()) * 2; }, ones({1})), {2}));
}

TEST_CASE("the runtime reports and checks its settings", "[product]") {
  const char* setting = std::getenv("TAPE_CPU");
  const std::string limit = setting != nullptr ? setting : "auto";
  CHECK(mentions(build_info(), {"tape ", "Eigen", limit == "baseline" ? "baseline" : "CPU"}));
  CHECK((limit == "auto" || build_info().find("AVX-512") == std::string::npos));
  const ThreadCount three(3);
  CHECK(throws<InvalidArgument>([] { set_num_threads(0); }));
  CHECK(num_threads() == 3);
}

TEST_CASE("the shape of a temporary outlives it") {
  std::vector<std::int64_t> extents;
  for (const std::int64_t extent : concat({ones({2, 3}), ones({2, 3})}, 0).shape())
    extents.push_back(extent + ones({9, 9}).rank());
  CHECK(extents == std::vector<std::int64_t>{6, 5});
}

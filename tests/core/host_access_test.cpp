// elements(), generate() and printing.
#include <iomanip>
#include <numeric>
#include <sstream>

#include "support/checks.h"

TEST_CASE("elements and generate copy nothing on the CPU") {
  const float* written = nullptr;
  const Tensor x = generate<float>({20, 50}, [&](std::span<float> out) {
    CHECK(std::ranges::count(out, 0.0F) == 1000);
    std::iota(out.begin(), out.end(), 0.0F);
    written = out.data();
  });
  const auto values = x.elements<float>();
  CHECK(values.data() == written);
  CHECK(std::span<const float>(values).size() == 1000);
  CHECK(x[3].elements<float>().data() == written + 150);
  CHECK(transpose(x).elements<float>()[1] == 50);
  CHECK(zeros({0, 2}).elements<float>().empty());
  CHECK(std::ranges::count((x < 7).elements<bool>(), true) == 7);
}

TEST_CASE("elements stay alive and unchanged") {
  Tensor x = ones({100});
  Variable w(ones({100}));
  const auto of_tensor = x.elements<float>(), of_variable = w.value().elements<float>();
  x += 1;
  w.assign_add(1);
  optim::Sgd({w}).apply({x});
  x = Tensor();
  CHECK(std::accumulate(of_tensor.begin(), of_tensor.end(), 0.0) == 100);
  CHECK(std::accumulate(of_variable.begin(), of_variable.end(), 0.0) == 100);
}

TEST_CASE("elements and generate refuse what they cannot give") {
  CHECK(
      throws<InvalidArgument>([] { return ones({2}).elements<double>(); }, {"float32", "float64", __FILE__}));
  CHECK(throws<InvalidArgument>([] { return Tensor().elements<float>(); }, {"undefined"}));
  CHECK(throws<InvalidArgument>([] { return generate<int>({-1}, [](std::span<int>) {}); },
                                {"generate", __FILE__}));
  const std::size_t before = memory_stats().live_bytes;
  CHECK_THROWS_AS(generate<int>({9}, [](std::span<int>) { throw std::domain_error("mine"); }),
                  std::domain_error);
  CHECK(memory_stats().live_bytes == before);
}

TEST_CASE("printing follows the stream's precision and notation") {
  const Tensor x = tensor<double>({1.0 / 3, 200});
  CHECK((std::ostringstream() << x[0]).str() == "0.333333333");
  CHECK((std::ostringstream() << std::setprecision(3) << x).str() == "[0.333,   200]");
  CHECK((std::ostringstream() << std::setprecision(15) << x[0]).str() == "0.333333333333333");
  CHECK((std::ostringstream() << std::fixed << std::setprecision(1) << x).str() == "[  0.3, 200.0]");
  CHECK((std::ostringstream() << std::scientific << x[1]).str() == "2.000000e+02");
  CHECK((std::ostringstream() << std::setprecision(1) << tensor<int>(1234)).str() == "1234");
}

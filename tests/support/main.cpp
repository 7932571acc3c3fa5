#define CATCH_CONFIG_RUNNER
#include <iostream>

#include "ops/op_case.h"

// With TAPE_TEST_DEVICE=cuda, every test's tensors go to that device.
int main(int argc, char** argv) try {
  const tape::DeviceScope scope(device_under_test());
  return Catch::Session().run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// The two networks, and the settings that they are trained with.
#pragma once

#include <tape/nn.h>

#include "data.h"

inline constexpr int batch_size = 128;
inline constexpr double weight_decay = 0.05;

inline std::int64_t steps_per_epoch(const Data& data) {
  return (data.labels.size() + batch_size - 1) / batch_size;
}

inline tape::optim::Schedule make_schedule(std::int64_t steps) {
  return tape::optim::warm_up(steps / 10, tape::optim::cosine_decay(3e-3, steps - steps / 10));
}

// An extent of -1 would not do for an empty batch.
inline tape::Tensor flatten(const tape::Tensor& images) {
  return reshape(images, {images.dim(0), images.dim(1) * images.dim(2) * images.dim(3)});
}

// Two hidden layers, with a Concat skip connection.
inline tape::nn::Model make_mlp(tape::Rng& rng) {
  using namespace tape;
  const nn::Dense first(784, 256, rng);
  const nn::Dense second(256, 128, rng);
  const nn::Dense head(256 + 128, 10, rng);
  return nn::Model({nn::Input{{28, 28, 1}}}, [=](const Tensors& in, nn::Mode) {
    const Tensor wide = relu(first(flatten(in[0])));
    return Tensors{head(concat({wide, relu(second(wide))}, -1))};
  });
}

// As in DenseNet, a step adds `growth` channels to all that came before it.
inline auto grow(int channels, int growth, tape::Rng& rng) {
  using namespace tape;
  const nn::Conv2d convolve(channels, growth, 3, rng, {.padding = Padding::same});
  const nn::BatchNorm normalize(growth);
  return [=](const Tensor& x, nn::Mode mode) { return concat({x, relu(normalize(convolve(x), mode))}, -1); };
}

inline tape::nn::Model make_cnn(tape::Rng& rng) {
  using namespace tape;
  const auto halve = [](const Tensor& x) { return max_pool2d(x, {.padding = Padding::same}); };
  // clang-format off
  return nn::Sequential({{28, 28, 1}}, {
      nn::Conv2d(1, 32, 4, rng, {.strides = 2, .padding = Padding::same}), nn::BatchNorm(32), relu,
      grow(32, 16, rng), grow(48, 16, rng), halve,  // from 14 by 14
      grow(64, 32, rng), grow(96, 32, rng), halve,  // from 7 by 7
      flatten, nn::Dense(4 * 4 * 128, 128, rng), nn::BatchNorm(128), relu,
      nn::Dropout(0.3, rng), nn::Dense(128, 10, rng)});
  // clang-format on
}

inline double accuracy(const tape::nn::Model& model, const Data& data) {
  using namespace tape;
  double correct = 0;
  for (const Tensors& batch : Batches({data.images, data.labels}, batch_size)) {
    const Tensor guesses = argmax(model({batch[0]})[0], -1);
    correct += sum(cast(equal(guesses, batch[1]), DType::int64)).item<double>();
  }
  return correct / static_cast<double>(data.labels.size());
}

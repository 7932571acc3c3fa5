// DP-SGD (Abadi and others, 2016): each example's gradient is clipped to a norm, and noise of that scale is
// added to their sum. So no one example can move the weights much. A real guarantee also needs an account of
// the privacy spent, and a secure source of noise.
#include <fmt/format.h>
#include <tape/compile.h>
#include <tape/functional.h>
#include <tape/nn.h>

using namespace tape;

namespace {

constexpr int batch_size = 128;
constexpr double clip_norm = 1;
constexpr double noise_multiplier = 1.1;

// Noisy stripes of 12 by 12 pixels, which run in one of four directions.
std::pair<Tensor, Tensor> images_and_labels(int count, Rng& rng) {
  const Tensor labels = rng.integers({count}, 0, 4);
  const Tensor steps = arange(0, 12, 1, DType::float32);
  const auto draw = [&](const Tensor& label) {
    const Tensor angle = cast(label, DType::float32) * 0.785;
    const Tensor phase = cos(angle) * steps + sin(angle) * expand_dims(steps, 1) + rng.uniform({}, 0, 6.28);
    return expand_dims(sin(phase) + rng.normal({12, 12}), -1);
  };
  return {vmap(draw)(labels), labels};
}

}  // namespace

int main() {
  Rng rng(1);
  const auto [images, labels] = images_and_labels(4096, rng);
  const nn::Conv2d convolution(1, 8, 5, rng);
  const nn::Dense dense(8, 4, rng);
  const auto logits = [&](const Tensor& batch) { return dense(mean(relu(convolution(batch)), {1, 2})); };
  Variables weights = convolution.trainable_variables();
  for (const Variable& weight : dense.trainable_variables()) weights.push_back(weight);

  const auto clipped_gradients = vmap([&](const Tensor& image, const Tensor& label) {
    GradientTape tape;
    const Tensor loss = softmax_cross_entropy(logits(expand_dims(image, 0))[0], label);
    return optim::clip_by_global_norm(tape.gradient(loss, weights), clip_norm);
  });

  optim::Adam adam(weights, {.learning_rate = 0.02});
  const auto step = compile([&](const Tensor& some_images, const Tensor& their_labels) {
    Tensors gradients = clipped_gradients(some_images, their_labels);
    for (Tensor& gradient : gradients) {
      gradient = sum(gradient, 0);
      gradient = (gradient + noise_multiplier * clip_norm * rng.normal(gradient.shape())) / batch_size;
    }
    adam.apply(gradients);
  });
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (const Tensors& batch : Batches({images, labels}, batch_size, rng)) step(batch[0], batch[1]);
  }

  const auto [unseen, truth] = images_and_labels(1000, rng);
  const auto accuracy = mean(cast(argmax(logits(unseen), 1) == truth, DType::float32)).item<double>();
  fmt::print("accuracy on new images: {:.1f}%\n", 100 * accuracy);
  return accuracy > 0.9 ? 0 : 1;
}

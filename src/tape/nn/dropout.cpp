#include "tape/nn/layer_builder.h"

namespace tape {
namespace detail {
namespace {

std::shared_ptr<LayerCore> make_dropout(double rate, Rng& rng, const nn::LayerOptions& options,
                                        Location where) {
  LayerBuilder layer("Dropout", "dropout", options, where, &rng);
  check_setting("the rate", rate, 0, 1);
  layer.add_generator("generator");
  return layer.finish();
}

}  // namespace
}  // namespace detail

namespace nn {

Dropout::Dropout(double rate, Rng& rng, const LayerOptions& options, detail::Location where)
    : Layer(detail::make_dropout(rate, rng, options, where)), rate_(rate) {}

Tensor Dropout::operator()(Operand x, Mode mode) const {
  using namespace detail;
  const LayerCall call(*this, x);
  require_float(tensor_of(x).dtype());
  if (mode == Mode::inference) return call.result(identity(std::move(x)));
  Rng& generator = *Access::core(*this).contents().generators[0].value;
  Rng next = generator;
  Tensor output = call.result(dropout(x, rate_, next));
  generator = next;
  return output;
}

}  // namespace nn
}  // namespace tape

#include "ops/random.h"
#include "tape/nn/layer_builder.h"

namespace tape {
namespace detail {
namespace {

constexpr LayerKind dropout_kind{.name = "Dropout", .default_key = "dropout"};

}  // namespace
}  // namespace detail

namespace nn {

Dropout::Dropout(double rate, Rng& rng, const LayerOptions& options, detail::Location where)
    : Module(detail::dropout_kind, options), rate_(rate) {
  using namespace detail;
  const LayerBuilder builder(dropout_kind, options, where);
  check_setting("the rate", rate, 0, 1);
  add_generator("generator", rng);
}

Tensor Dropout::operator()(Operand x, Mode mode) const {
  using namespace detail;
  const LayerCall call(*this, x);
  require_float(tensor_of(x).dtype());
  if (mode == Mode::inference) return call.result(identity(std::move(x)));
  Rng& generator = *Access::core<Layer>(*this).contents().generators[0].value;
  Draw draw = draw_dropout(tensor_of(x), rate_, generator);
  call.result(draw.values);
  return draw.commit(generator);
}

}  // namespace nn
}  // namespace tape

#include "ops/conv.h"

#include "ops/window.h"

namespace tape {
namespace detail {
namespace {

// Computes one part of a convolution from the other two, which it takes in the order of ConvPart. The
// gradient of each input is the op for that part, so the three are closed under differentiation.
template <ConvPart wanted>
struct Convolution {
  static constexpr const char* name = wanted == ConvPart::result  ? "conv2d"
                                      : wanted == ConvPart::image ? "conv2d_transpose"
                                                                  : "conv2d_filter_grad";
  static constexpr RuleClass rule_class = RuleClass::bilinear;
  static constexpr Saves saves(InputMask needs) { return saves_other_factor(needs); }
  static constexpr ConvPart first = wanted == ConvPart::image ? ConvPart::filter : ConvPart::image;
  static constexpr ConvPart second = wanted == ConvPart::result ? ConvPart::filter : ConvPart::result;
  Window window;
  TensorSpec spec;  // of the output

  TensorSpec infer(Inputs /*in*/) const { return spec; }

  void compute(Backend& backend, Inputs in, const View& out) const {
    const auto view_of = [&](ConvPart part) -> const View& {
      return part == wanted ? out : in[part == first ? 0 : 1];
    };
    backend.convolve(wanted, window, view_of(ConvPart::image), view_of(ConvPart::filter),
                     view_of(ConvPart::result));
  }

  void transpose(Pullback& pull) const {
    const Tensor g = pull.take_gradient();
    if (pull.needs(0)) pull.add(0, gradient_of<first, second>(pull.term_spec(0), g, pull.input(1)));
    if (pull.needs(1)) pull.add(1, gradient_of<second, first>(pull.term_spec(1), g, pull.input(0)));
  }

  template <ConvPart part, ConvPart other>
  Tensor gradient_of(const TensorSpec& part_spec, const Tensor& g, const Tensor& other_value) const {
    const Convolution<part> op{window, part_spec};
    return wanted < other ? apply(op, g, other_value) : apply(op, other_value, g);
  }
};

// The filter's height and width. `channel_axes` names its last two axes.
Size2d checked_filter_taps(const TensorSpec& images, const TensorSpec& filter, const char* channel_axes) {
  require_same_dtype(images, filter);
  require_images(images);
  if (filter.rank() != 4)
    fail("the filter must be [height, width, {}], but got shape {}", channel_axes, filter.shape);
  return {filter.shape[0], filter.shape[1]};
}

void check_conv_groups(const Shape& nhwc, const Shape& hwio) {
  const std::int64_t channels = nhwc[3];
  if (channels == hwio[2]) return;
  if (channels == 0 || hwio[2] == 0 || channels % hwio[2] != 0) {
    fail("images of shape {} have {} channels, but a filter of shape {} takes {} for each group", nhwc,
         channels, hwio, hwio[2]);
  }
  if (hwio[3] % (channels / hwio[2]) != 0) {
    fail("images of shape {} and a filter of shape {} make {} groups, which cannot share {} outputs", nhwc,
         hwio, channels / hwio[2], hwio[3]);
  }
}

Tensor convolved(const Tensor& image, const Tensor& filter, const ConvOptions& options, DType dtype) {
  const Size2d taps = checked_filter_taps(spec_of(image), spec_of(filter), "inputs, outputs");
  check_conv_groups(image.shape(), filter.shape());
  const Placement at = place_on_image(image.shape(), taps, options);
  const TensorSpec spec{
      {image.dim(0), at.result_height, at.result_width, filter.dim(3)}, dtype, image.device()};
  return apply(Convolution<ConvPart::result>{at.window, spec}, image, filter);
}

}  // namespace

Tensor wide_conv2d(const Tensor& image, const Tensor& filter, const ConvOptions& options) {
  return convolved(image, filter, options, compute_dtype(image.dtype()));
}

}  // namespace detail

Tensor conv2d(Operand nhwc, Operand hwio, ConvOptions options) {
  using namespace detail;
  const Call call("conv2d", nhwc, hwio);
  const Tensor& image = tensor_of(nhwc);
  return call.result(convolved(image, tensor_of(hwio), options, image.dtype()));
}

Tensor conv2d_transpose(Operand nhwc, Operand hwoi, ConvOptions options) {
  using namespace detail;
  using Op = Convolution<ConvPart::image>;
  const Call call(Op::name, nhwc, hwoi);
  const Tensor& x = tensor_of(nhwc);
  const Tensor& filter = tensor_of(hwoi);
  const Size2d taps = checked_filter_taps(spec_of(x), spec_of(filter), "outputs, inputs");
  if (x.dim(3) != filter.dim(3)) {
    fail("images of shape {} have {} channels, but a filter of shape {} takes {}, on its last axis",
         x.shape(), x.dim(3), filter.shape(), filter.dim(3));
  }
  const Placement at = place_on_result(x.shape(), taps, options);
  return call.result(apply(
      Op{at.window, spec_of(filter).with(Shape{x.dim(0), at.image_height, at.image_width, filter.dim(2)})},
      filter, x));
}

}  // namespace tape

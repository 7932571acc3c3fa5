// The backends have no bitwise ops, so these are made of integer arithmetic and tables.
#include "tape/onnx/import/ops/conversion.h"

namespace tape::detail::importer {
namespace {

void require_integers(const Arguments& in) {
  const DType dtype = in[0].dtype();
  if (dtype != DType::uint8 && !is_index(dtype)) fail("needs integers, but got {}", dtype);
  require_same_dtype(spec_of(in[0]), spec_of(in.tensors.back()));
}

// Looks up each pair of bytes, from the lowest.
template <class Operation>
Kernel build_bitwise(NodeReader& /*node*/) {
  const Tensor table = generate<std::uint8_t>({256 * 256}, [](std::span<std::uint8_t> results) {
    for (std::size_t pair = 0; pair < results.size(); ++pair)
      results[pair] = static_cast<std::uint8_t>(Operation()(pair / 256, pair % 256));
  });
  return [table](Arguments& in) {
    require_integers(in);
    const ElementFormat& format = element_format(in[0].dtype(), nullptr);
    Tensor result = zeros({}, DType::int64);
    for (int bit = 0; bit < format.bits; bit += 8) {
      const std::int64_t unit = std::int64_t{1} << bit;
      const auto byte = [&](const Tensor& x) { return mod(floor_divide(cast(x, DType::int64), unit), 256); };
      result = cast(gather(table, byte(in[0]) * 256 + byte(in[1])), DType::int64) * unit + result;
    }
    return converted(result, format);
  };
}

Results run_bitwise_not(Arguments& in) {
  require_integers(in);
  return (in[0].dtype() == DType::uint8 ? 255 : -1) - in[0];
}

// A distance that is negative, or the type's width or more, moves every bit out.
Kernel build_bit_shift(NodeReader& node) {
  node.required<std::string>("direction");
  return [left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT"](Arguments& in) {
    require_integers(in);
    Ints powers(65);  // modulo 2^64
    for (int bit = 0; bit < 64; ++bit) powers[bit] = static_cast<std::int64_t>(std::uint64_t{1} << bit);
    const Tensor x = cast(in[0], DType::int64);
    const Tensor given = cast(in[1], DType::int64);
    const Tensor power = gather(from_span(powers, {65}), where(given < 0, 64, minimum(given, 64)));
    const Tensor y =
        left ? x * power : where(power > 0, floor_divide(x, maximum(power, 1)), -cast(x < 0, DType::int64));
    return converted(y, element_format(in[0].dtype(), nullptr));
  };
}

}  // namespace

std::span<const OpSpec> bitwise_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"BitShift", "xx", arithmetic, build_bit_shift},
      {"BitwiseAnd", "xx", selection, build_bitwise<std::bit_and<>>},
      {"BitwiseNot", "x", arithmetic, plain<run_bitwise_not>},
      {"BitwiseOr", "xx", selection, build_bitwise<std::bit_or<>>},
      {"BitwiseXor", "xx", selection, build_bitwise<std::bit_xor<>>},
  };
  return table;
}

}  // namespace tape::detail::importer

// Ops that rearrange, cut, join and pad.
#include <algorithm>

#include "tape/onnx/import/op.h"

namespace tape::detail::importer {
namespace {

Ints first_axes(std::size_t count) {
  Ints axes;
  while (axes.size() < count) axes.push_back(std::ssize(axes));
  return axes;
}

Results run_identity(Arguments& in) { return in.take(0); }

Kernel build_reshape(NodeReader& node) {
  return [zero_copies = !node.flag("allowzero")](Arguments& in) {
    Ints extents = in.integers(1);
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      if (zero_copies && extents[axis] == 0) extents[axis] = in[0].dim(axis);
    }
    return reshape(in.take(0), extents);
  };
}

Kernel build_flatten(NodeReader& node) {
  return [given = node.integer("axis", 1)](Arguments& in) {
    const Shape shape = in[0].shape();
    const int rank = rank_of(shape);
    const int axis = given == rank ? rank : resolve_axis(given, shape);
    return reshape(in.take(0), {extent_product(shape, 0, axis), extent_product(shape, axis, rank)});
  };
}

Kernel build_squeeze(NodeReader& node) {
  return [listed = node.moved_list("axes", 1, 13)](Arguments& in) {
    const std::optional<Ints> axes = listed(in);
    return squeeze(in.take(0), axes ? Axes(*axes) : Axes::all());
  };
}

// The axes count in the result.
Kernel build_unsqueeze(NodeReader& node) {
  return [listed = node.moved_list("axes", 1, 13, true)](Arguments& in) {
    const Ints given = *listed(in);
    Dims axes = resolve_axes(given, Dims(in[0].rank() + given.size(), 1));
    std::ranges::sort(axes);
    Tensor x = in.take(0);
    for (const std::int64_t axis : axes) x = expand_dims(std::move(x), axis);
    return x;
  };
}

Kernel build_transpose(NodeReader& node) {
  return [order = node.integers("perm")](Arguments& in) {
    return order.empty() ? transpose(in.take(0)) : transpose(in.take(0), order);
  };
}

Results run_expand(Arguments& in) {
  return broadcast_to(in[0], broadcast_shapes(in[0].shape(), in.integers(1)));
}

Results run_tile(Arguments& in) {
  const Ints repeats = in.integers(1);
  if (std::ssize(repeats) != in[0].rank())
    fail("shape {} needs {} repeats, but got {}", in[0].shape(), in[0].rank(), repeats.size());
  return tile(in[0], repeats);
}

Kernel build_concat(NodeReader& node) {
  return [axis = node.required<std::int64_t>("axis")](Arguments& in) { return concat(in.tensors, axis); };
}

Kernel build_split(NodeReader& node) {
  const auto parts = static_cast<std::int64_t>(node.output_count());
  const std::int64_t* stated = node.opset() >= 18 ? node.find<std::int64_t>("num_outputs") : nullptr;
  if (stated != nullptr && *stated != parts)
    fail("the attribute 'num_outputs' is {}, but it has {} outputs", *stated, parts);
  if (stated != nullptr && node.has_input(1)) fail("it has both the attribute 'num_outputs' and sizes");
  return [parts, last_may_be_short = stated != nullptr, axis = node.integer("axis", 0),
          listed = node.moved_list("split", 1, 13)](Arguments& in) {
    Ints sizes = listed(in).value_or(Ints());
    if (sizes.empty() && !last_may_be_short) return split(in[0], parts, axis);
    if (sizes.empty()) {
      const std::int64_t extent = in[0].dim(axis);
      for (std::int64_t left = extent; std::ssize(sizes) < parts; left -= sizes.back())
        sizes.push_back(std::min(left, divide_up(extent, parts)));
    }
    if (std::ssize(sizes) != parts || std::ranges::min(sizes) < 0)
      fail("the sizes {} do not fit {} outputs", Integers(sizes).values, parts);
    return split_sizes(in[0], sizes, axis);
  };
}

Kernel build_slice(NodeReader& node) {
  return [listed_starts = node.moved_list("starts", 1, 10, true),
          listed_ends = node.moved_list("ends", 2, 10, true),
          listed_axes = node.moved_list("axes", 3, 10)](Arguments& in) {
    const Ints starts = *listed_starts(in);
    const Ints ends = *listed_ends(in);
    const Dims axes = resolve_axes(listed_axes(in).value_or(first_axes(starts.size())), in[0].shape());
    const Ints steps = in.has(4) ? in.integers(4) : Ints(starts.size(), 1);
    if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
      fail("it has {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(), axes.size(),
           steps.size());
    Tensor x = in.take(0);
    for (std::size_t i = 0; i < axes.size(); ++i) {
      // Unlike Python's, a start before the first element is the first element, also when going backwards.
      const std::int64_t start = std::max(starts[i], -x.dim(axes[i]));
      x = slice(std::move(x), axes[i], start, ends[i], steps[i]);
    }
    return x;
  };
}

// Takes the negative widths out of `widths`.
Paddings take_crops(Paddings& widths) {
  Paddings crops;
  for (auto& [before, after] : widths) {
    crops.emplace_back(std::min<std::int64_t>(before, 0), std::min<std::int64_t>(after, 0));
    before -= crops.back().first;
    after -= crops.back().second;
  }
  return crops;
}

// A crop may reach through the input, into the other side's padding.
Tensor pad_with_value(const Tensor& x, Paddings widths, Operand fill) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::min(widths[axis].first, widths[axis].second) >= -x.dim(axis)) continue;
    const Paddings crops = take_crops(widths);
    return pad(pad(x, widths, std::move(fill)), crops);
  }
  return pad(x, widths, std::move(fill));
}

// Negative widths crop first. A reflection that is wider than the axis is reflected again, as in NumPy.
Tensor pad_from_edges(Tensor x, Paddings widths, PadMode mode) {
  const Paddings crops = take_crops(widths);
  if (crops != Paddings(crops.size())) x = pad(x, crops);
  for (int axis = 0; mode == PadMode::reflect && axis < x.rank(); ++axis) {
    const std::int64_t extent = x.dim(axis);
    auto& [before, after] = widths[axis];
    if (extent == 0 || std::max(before, after) < extent) continue;
    const Tensor period = concat({arange(0, extent), arange(extent - 2, 0, -1)}, 0);
    const std::int64_t count = checked_add(checked_add(before, extent), after);
    x = gather(x, slice(pad(period, {widths[axis]}, PadMode::wrap), 0, 0, count), axis);
    widths[axis] = {0, 0};
  }
  return pad(x, widths, mode);
}

Kernel build_pad(NodeReader& node) {
  const std::string_view mode = node.choice("mode", {"constant", "reflect", "edge", "wrap"});
  return [mode, listed = node.moved_list("pads", 1, 11, true),
          fill = node.opset() < 11 ? node.real("value", 0) : 0](Arguments& in) {
    const Ints pads = *listed(in);
    const Dims axes = resolve_axes(in.has(3) ? in.integers(3) : first_axes(in[0].rank()), in[0].shape());
    if (pads.size() != 2 * axes.size())
      fail("{} axes need {} pads, but got {}", axes.size(), 2 * axes.size(), pads.size());
    Paddings widths(in[0].rank());
    for (std::size_t i = 0; i < axes.size(); ++i) widths[axes[i]] = {pads[i], pads[i + axes.size()]};
    if (mode == "constant")
      return in.has(2) ? pad_with_value(in[0], widths, in.scalar(2)) : pad_with_value(in[0], widths, fill);
    return pad_from_edges(in[0], widths,
                          mode == "reflect" ? PadMode::reflect
                          : mode == "edge"  ? PadMode::edge
                                            : PadMode::wrap);
  };
}

Kernel build_center_crop_pad(NodeReader& node) {
  return [listed = node.integers("axes")](Arguments& in) {
    const Ints extents = in.integers(1);
    const Dims axes = resolve_axes(listed.empty() ? Axes::all() : Axes(listed), in[0].shape());
    if (extents.size() != axes.size() || std::ranges::any_of(extents, [](auto extent) { return extent < 0; }))
      fail("the extents {} do not fit {} axes", Integers(extents).values, axes.size());
    Paddings widths(in[0].rank());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const std::int64_t growth = extents[i] - in[0].dim(axes[i]);
      widths[axes[i]] = {growth / 2, growth - growth / 2};
    }
    return pad(in[0], widths);
  };
}

std::int64_t block_size(NodeReader& node) {
  const auto size = node.required<std::int64_t>("blocksize");
  if (size < 1 || size > INT32_MAX) fail("the attribute 'blocksize' is {}, which is out of range", size);
  return size;
}

Kernel build_depth_to_space(NodeReader& node) {
  return [block = block_size(node),
          depth_first = node.choice("mode", {"DCR", "CRD"}) == "DCR"](Arguments& in) {
    const Shape& s = in[0].shape();
    if (s.size() != 4 || s[1] % (block * block) != 0)
      fail("shape {} does not divide into blocks of {}", s, block);
    const std::int64_t channels = s[1] / (block * block);
    const Tensor blocks =
        depth_first
            ? transpose(reshape(in[0], {s[0], block, block, channels, s[2], s[3]}), {0, 3, 4, 1, 5, 2})
            : transpose(reshape(in[0], {s[0], channels, block, block, s[2], s[3]}), {0, 1, 4, 2, 5, 3});
    return reshape(blocks, {s[0], channels, checked_multiply(s[2], block), checked_multiply(s[3], block)});
  };
}

Kernel build_space_to_depth(NodeReader& node) {
  return [block = block_size(node),
          depth_first = node.opset() < 28 || node.choice("mode", {"DCR", "CRD"}) == "DCR"](Arguments& in) {
    const Shape& s = in[0].shape();
    if (s.size() != 4 || s[2] % block != 0 || s[3] % block != 0)
      fail("shape {} does not divide into blocks of {}", s, block);
    const Tensor blocks = reshape(in[0], {s[0], s[1], s[2] / block, block, s[3] / block, block});
    return reshape(transpose(blocks, depth_first ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4}),
                   {s[0], checked_multiply(s[1], block * block), s[2] / block, s[3] / block});
  };
}

Kernel build_trilu(NodeReader& node) {
  return [upper = node.flag("upper", true)](Arguments& in) {
    return (upper ? triu : tril)(in[0], in.has(1) ? in.integer(1) : 0);
  };
}

}  // namespace

std::span<const OpSpec> layout_ops() {
  using enum OpKind;
  static constexpr OpSpec table[] = {
      {"CenterCropPad", "xs", selection, build_center_crop_pad},
      {"Concat", "x*", selection, build_concat},
      {"DepthToSpace", "x", selection, build_depth_to_space},
      {"Expand", "xs", selection, plain<run_expand>},
      {"Flatten", "x", selection, build_flatten},
      {"Identity", "x", selection, plain<run_identity>},
      {"Pad", "x|sfs", selection, build_pad},
      {"Reshape", "xs", selection, build_reshape},
      {"Slice", "x|ssss", selection, build_slice},
      {"SpaceToDepth", "x", selection, build_space_to_depth},
      {"Split", "x|s", selection, build_split, any_count},
      {"Squeeze", "x|s", selection, build_squeeze},
      {"Tile", "xs", selection, plain<run_tile>},
      {"Transpose", "x", selection, build_transpose},
      {"Trilu", "x|s", selection, build_trilu},
      {"Unsqueeze", "x|s", selection, build_unsqueeze},
  };
  return table;
}

}  // namespace tape::detail::importer

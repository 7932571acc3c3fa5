#include "tape/compile/small_code.h"

#include "tape/compile/windows.h"

namespace tape::detail {
namespace {

// Up to this many elements, one scalar instruction for each beats a call of a vector loop.
constexpr std::size_t most_scalars = 3;
constexpr std::uint32_t no_operation = IdTable::absent;

// Whether only leading axes go, so that vector ops can fold the rows where they lie. A float32 sum is wider.
bool folds_whole_rows(const Structure& reduction, const View& x, std::size_t results) {
  const bool sums = reduction.reduction == Reduction::sum && x.dtype == DType::float64;
  if (results <= most_scalars || (!sums && reduction.reduction != Reduction::maximum)) return false;
  int first_kept = 0;
  while (first_kept < x.rank() && reduction.axes.contains(first_kept)) ++first_kept;
  return extent_product(x.shape, first_kept, x.rank()) == static_cast<std::int64_t>(results);
}

}  // namespace

bool runs_in_registers(const Dataflow& flow, NodeId id) {
  switch (flow.kind(id)) {
    case OpKind::reduce: return !flow.exact && is_float(flow.spec(id).dtype);
    case OpKind::product:
      return !flow.exact && is_float(flow.spec(id).dtype) && flow.spec(id).rank() == 2 &&
             flow.inputs(id).size() == 2 && !flow.structure(id).rectifies;
    default: return flow.kind(id) >= OpKind::map && flow.kind(id) < OpKind::reduce;
  }
}

SmallCodeBuilder::Element SmallCodeBuilder::new_register(std::size_t count, DType dtype) {
  if (registers_.size() == UINT32_MAX / lanes) fail_too_many_values();
  Register& added = registers_.emplace_back();
  added.count = static_cast<std::uint8_t>(count);
  added.element_bytes = static_cast<std::uint8_t>(size_of(dtype));
  return static_cast<Element>(registers_.size() - 1) * lanes;
}

SmallCodeBuilder::Element SmallCodeBuilder::emit(Form form, DType dtype, std::size_t count, DType result,
                                                 Element a, std::uint32_t b, std::uint32_t c, ElementOp op) {
  const Element out = new_register(count, result);
  instructions_.emplace_back() = {form, op, dtype, static_cast<std::uint8_t>(count), out, a, b, c};
  return out;
}

SmallCodeBuilder::Value SmallCodeBuilder::constant(const Tensor& value) {
  const TensorImpl& x = impl_of(value);
  const Element first = new_register(x.size, x.dtype);
  registers_.back().is_constant = true;
  registers_.back().offset = static_cast<std::uint32_t>(constants_.size());
  constants_.resize(constants_.size() + divide_up(x.bytes(), 8) * 8);
  backend_for(x.device).download(x, x.dtype, &constants_[registers_.back().offset]);
  return {Value::Form::contiguous, static_cast<std::uint8_t>(x.size), x.dtype, first};
}

SmallCodeBuilder::Value SmallCodeBuilder::load(const BufferView& from) {
  const View& x = from.view;
  const auto load_at = [&](std::int64_t offset, std::size_t count) {
    const auto bits = static_cast<std::uint64_t>(offset);
    return emit(Form::load, x.dtype, count, x.dtype, from.buffer, static_cast<std::uint32_t>(bits),
                static_cast<std::uint32_t>(bits >> 32U));
  };
  if (x.dense)
    return {Value::Form::contiguous, static_cast<std::uint8_t>(x.size), x.dtype,
            load_at(from.offset, x.size)};
  Elements elements;
  std::array<std::int64_t, lanes> offsets{};
  for (std::int64_t i = 0; i < x.size; ++i) {
    for (std::int64_t axis = x.rank(), rest = i; axis-- > 0; rest /= x.shape[axis])
      offsets[i] += rest % x.shape[axis] * x.strides[axis];
    const auto first = std::ranges::find(offsets, offsets[i]) - offsets.begin();
    elements[i] = first < i ? elements[first] : load_at(from.offset + offsets[i] * size_of(x.dtype), 1);
  }
  return from_elements(elements, x.size, x.dtype);
}

void SmallCodeBuilder::store(Value& value, const BufferView& dense) {
  const Element from = contiguous(value);
  instructions_.push_back({Form::store,
                           {},
                           value.dtype,
                           value.count,
                           dense.buffer,
                           from,
                           static_cast<std::uint32_t>(dense.offset),
                           static_cast<std::uint32_t>(dense.offset >> 32)});
}

SmallCodeBuilder::Value SmallCodeBuilder::from_elements(const Elements& elements, std::size_t count,
                                                        DType dtype) {
  bool in_order = elements[0] % lanes + count <= lanes;
  bool equal = true;
  for (std::size_t i = 1; i < count; ++i) {
    in_order = in_order && elements[i] == elements[0] + i;
    equal = equal && elements[i] == elements[0];
  }
  const auto size = static_cast<std::uint8_t>(count);
  if (in_order || equal)
    return {in_order ? Value::Form::contiguous : Value::Form::uniform, size, dtype, elements[0]};
  const auto start = static_cast<std::uint32_t>(lists_.size());
  for (std::size_t i = 0; i < count; ++i) lists_.push_back(elements[i]);
  return {Value::Form::listed, size, dtype, start};
}

SmallCodeBuilder::Value SmallCodeBuilder::picked(const Value& value, const Positions& positions) {
  Elements elements;
  for (std::size_t i = 0; i < positions.size(); ++i) elements[i] = element(value, positions[i]);
  return from_elements(elements, positions.size(), value.dtype);
}

SmallCodeBuilder::Element SmallCodeBuilder::contiguous(Value& value) {
  if (value.form == Value::Form::listed)
    value.first = emit(Form::collect, value.dtype, value.count, value.dtype, 0, value.first);
  if (value.form == Value::Form::uniform && value.count > 1) {
    const auto matches = [&](std::uint32_t i) {
      return instructions_[i].a == value.first && instructions_[i].count == value.count;
    };
    const std::uint32_t splat = splats_.find_or_add(mix_hash(value.first, value.count), matches, [&] {
      emit(Form::splat, value.dtype, value.count, value.dtype, value.first);
      return instructions_.size() - 1;
    });
    value.first = instructions_[splat].out;
  }
  value.form = Value::Form::contiguous;
  return value.first;
}

// An input that the op does not have is the first one again.
SmallCodeBuilder::Value SmallCodeBuilder::map(ElementOp op, DType result, std::span<Value* const> inputs) {
  const std::size_t count = inputs[0]->count;
  const DType dtype = inputs.back()->dtype;
  const auto input = [&](std::size_t i) -> Value& { return *inputs[i < inputs.size() ? i : 0]; };
  const bool uniform =
      std::ranges::all_of(inputs, [](const Value* x) { return x->form == Value::Form::uniform; });
  const auto scalar = [&](std::size_t i) {
    return emit(Form::map, dtype, 1, result, element(input(0), i), element(input(1), i), element(input(2), i),
                op);
  };
  if (uniform) return {Value::Form::uniform, inputs[0]->count, result, scalar(0)};
  if (count == 1 || (count <= most_scalars && is_inlined(op) && is_float(dtype))) {
    Elements elements;
    for (std::size_t i = 0; i < count; ++i) elements[i] = scalar(i);
    return from_elements(elements, count, result);
  }
  const std::array from = {contiguous(input(0)), contiguous(input(1)), contiguous(input(2))};
  return {Value::Form::contiguous, inputs[0]->count, result,
          emit(Form::map, dtype, count, result, from[0], from[1], from[2], op)};
}

template <class MakeView>
const SmallCodeBuilder::Positions& SmallCodeBuilder::positions(std::array<std::uint32_t, 3> key,
                                                               const View& spec, const MakeView& view) {
  const auto list = [&] {
    const BufferView part = view(BufferView{0, 0, spec});
    Positions listed;
    for (std::int64_t i = 0; i < part.view.size; ++i) {
      std::int64_t position = part.offset / size_of(spec.dtype);
      for (std::int64_t axis = part.view.rank(), rest = i; axis-- > 0; rest /= part.view.shape[axis])
        position += rest % part.view.shape[axis] * part.view.strides[axis];
      listed.push_back(static_cast<std::uint8_t>(position));
    }
    known_positions_.push_back({key, std::move(listed)});
    return known_positions_.size() - 1;
  };
  const auto matches = [&](std::uint32_t i) { return known_positions_[i].key == key; };
  return known_positions_[positions_by_key_.find_or_add(mix_hash(mix_hash(key[0], 0) + key[1], key[2]),
                                                        matches, list)]
      .positions;
}

SmallCodeBuilder::Value SmallCodeBuilder::broadcast_map(const Dataflow& flow, NodeId id,
                                                        std::span<Value* const> inputs) {
  const View& result = flow.spec(id);
  std::array<Value, 3> spread;
  std::array<Value*, 3> full{};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const NodeId input = flow.input(id, i);
    full[i] = inputs[i]->count == result.size ? inputs[i] : &spread[i];
    if (inputs[i]->count == result.size) continue;
    if (inputs[i]->count == 1) {
      spread[i] = {Value::Form::uniform, static_cast<std::uint8_t>(result.size), inputs[i]->dtype,
                   element(*inputs[i], 0)};
    } else {
      spread[i] = picked(
          *inputs[i], positions({no_operation, flow.nodes[input].spec, flow.nodes[id].spec}, flow.spec(input),
                                [&](const BufferView& x) { return broadcast_view(x, result.shape); }));
    }
  }
  return map(flow.structure(id).element, result.dtype, std::span(full).first(inputs.size()));
}

SmallCodeBuilder::Value SmallCodeBuilder::join(const Dataflow& flow, NodeId id,
                                               std::span<Value* const> inputs) {
  const auto rows = static_cast<std::size_t>(extent_product(flow.spec(id).shape, 0, flow.structure(id).axis));
  Elements elements;
  std::size_t count = 0;
  for (std::size_t row = 0; row < rows; ++row) {
    for (const Value* piece : inputs) {
      const std::size_t width = rows == 1 ? piece->count : piece->count / rows;
      for (std::size_t i = 0; i < width; ++i) elements[count++] = element(*piece, row * width + i);
    }
  }
  return from_elements(elements, count, flow.spec(id).dtype);
}

SmallCodeBuilder::Value SmallCodeBuilder::folded_rows(Reduction reduction, Value& x, std::size_t width) {
  const std::size_t rows = x.count / width;
  if (rows == 1) return x;
  const ElementOp op = reduction == Reduction::sum ? ElementOp::add : ElementOp::maximum;
  const Element first = contiguous(x);
  const auto part = [&](std::size_t row, std::size_t count) {
    return Value{Value::Form::contiguous, static_cast<std::uint8_t>(count * width), x.dtype,
                 first + static_cast<Element>(row * width)};
  };
  Value upper = part(0, rows / 2), lower = part(rows / 2, rows / 2), last = part(rows - 1, 1);
  Value halved = map(op, x.dtype, std::array{&upper, &lower});
  Value folded = folded_rows(reduction, halved, width);
  return rows % 2 == 0 ? folded : map(op, x.dtype, std::array{&folded, &last});
}

SmallCodeBuilder::Value SmallCodeBuilder::with_window(const Value& around, const Positions& window,
                                                      const Value& inside) {
  Elements elements;
  for (std::size_t i = 0; i < around.count; ++i) elements[i] = element(around, i);
  for (std::size_t i = 0; i < window.size(); ++i) elements[window[i]] = element(inside, i);
  return from_elements(elements, around.count, around.dtype);
}

SmallCodeBuilder::Value SmallCodeBuilder::apply(const Dataflow& flow, NodeId id,
                                                std::span<Value* const> inputs) {
  const Structure& structure = flow.structure(id);
  const View& result = flow.spec(id);
  const View& first = flow.spec(flow.input(id, 0));
  const auto count = static_cast<std::uint8_t>(result.size);
  const std::array key = {flow.nodes[id].index, flow.nodes[flow.input(id, 0)].spec, flow.nodes[id].spec};
  const auto whole = [&](Element at) { return Value{Value::Form::contiguous, count, result.dtype, at}; };
  Value& x = *inputs[0];
  switch (structure.kind) {
    case OpKind::map: return broadcast_map(flow, id, inputs);
    case OpKind::convert:
      return whole(emit(Form::convert, x.dtype, count, result.dtype, contiguous(x), 0,
                        static_cast<std::uint32_t>(result.dtype)));
    case OpKind::reshape: return x;
    case OpKind::join: return join(flow, id, inputs);
    case OpKind::pad: {
      const auto inside = [&](const BufferView& all) { return pieces_of(flow, id, all).back().window; };
      return with_window({Value::Form::uniform, count, result.dtype, element(*inputs[1], 0)},
                         positions(key, result, inside), x);
    }
    case OpKind::patch: {
      const Positions& window = positions(
          key, result, [&](const BufferView& all) { return cut_from(all, span_of(structure.cuts)); });
      if (structure.combine == Combine::update) return with_window(x, window, *inputs[1]);
      Value old = picked(x, window);
      return with_window(x, window, map(ElementOp::add, result.dtype, std::array{&old, inputs[1]}));
    }
    case OpKind::reduce: {
      if (folds_whole_rows(structure, first, count)) return folded_rows(structure.reduction, x, count);
      Value rows =
          picked(x, positions(key, first, [&](const BufferView& all) {
                   return BufferView{0, 0, all.view.permuted(moved_to_end(structure.axes, first.rank()))};
                 }));
      if (x.count == count) return rows;
      return whole(emit(Form::reduce, x.dtype, count, result.dtype, contiguous(rows),
                        static_cast<std::uint32_t>(structure.reduction), x.count / count));
    }
    case OpKind::product: {
      const std::array factors = {contiguous(x), contiguous(*inputs[1])};
      return whole(emit(Form::product, x.dtype, count, result.dtype, factors[0], factors[1],
                        256 * result.shape[1] + first.shape[1]));
    }
    default:
      return picked(
          x, positions(key, first, [&](const BufferView& all) { return *viewed(all, structure, result); }));
  }
}

void SmallCodeBuilder::end_block() {
  instructions_.push_back({Form::stop, {}, {}, 0, 0, 0, 0, 0});
  block_start_ = instructions_.size();
}

}  // namespace tape::detail

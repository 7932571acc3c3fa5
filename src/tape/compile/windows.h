// The parts of a BufferView that an op's structure names.
#pragma once

#include "tape/compile/dataflow.h"
#include "tape/core/fusion.h"

namespace tape::detail {

BufferView cut_from(const BufferView& whole, std::span<const Cut> cuts);
// What a view op of that structure and result shows of x. Nothing for a reshape that strides cannot express.
std::optional<BufferView> viewed(const BufferView& x, const Structure& structure, const TensorSpec& result);
BufferView broadcast_view(const BufferView& x, const Shape& shape);
bool shows_the_same(const BufferView& a, const BufferView& b);

struct Piece {
  NodeId value;  // it broadcasts to the window
  BufferView window;
};
// The windows that make up a join or a pad, if it lies at `whole`. None is empty.
std::vector<Piece> pieces_of(const Dataflow& flow, NodeId id, const BufferView& whole);

}  // namespace tape::detail

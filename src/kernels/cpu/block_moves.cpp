// Small Concats and updates of slices in a compiled program, where a general kernel would spend most of its
// time on finding the layout.
#include "kernels/common/element_ops.h"
#include "kernels/cpu/strided.h"
#include "tape/core/fusion.h"
#include "tape/core/thresholds.h"

namespace tape::detail {
namespace cpu {
namespace {

struct PlannedMove {
  struct Axis {
    std::int64_t extent = 1, from_step = 0, to_step = 0;
  };

  BufferAddress from, to;
  std::int64_t element_bytes;
  ElementLoop add;
  Axis columns{}, rows{};
};

std::optional<PlannedMove> plan_move(const BlockMove& move) {
  const View& to = move.to.view;
  const View from = move.from.view.broadcast(to.shape);
  const std::int64_t bytes = size_of(to.dtype);
  if (to.device != Device::cpu() || from.device != to.device || from.dtype != to.dtype || to.size == 0)
    return std::nullopt;
  PlannedMove planned{move.from, move.to, bytes,
                      move.adds ? host_element_loop(ElementOp::add, to.dtype) : nullptr};
  PlannedMove::Axis* open = &planned.columns;
  for (int axis = to.rank(); axis-- > 0;) {
    const PlannedMove::Axis next{to.shape[axis], from.strides[axis] * bytes, to.strides[axis] * bytes};
    if (next.extent == 1) continue;
    if (open->extent == 1) {
      *open = next;
    } else if (next.from_step == open->extent * open->from_step &&
               next.to_step == open->extent * open->to_step) {
      open->extent *= next.extent;
    } else if (open == &planned.columns) {
      planned.rows = next;
      open = &planned.rows;
    } else {
      return std::nullopt;
    }
  }
  const bool has_runs =
      planned.columns.from_step == bytes && planned.columns.to_step == bytes &&
      (planned.rows.extent == 1 || planned.columns.extent >= thresholds.shortest_unpacked_row);
  if (move.adds && (planned.add == nullptr || (!has_runs && to.size > 1))) return std::nullopt;
  return planned;
}

class MovesKernel final : public Kernel {
 public:
  explicit MovesKernel(std::vector<PlannedMove> moves) : moves_(std::move(moves)) {}

  void run(BufferTable buffers) const override {
    for (const auto& [source, target, bytes, add, columns, rows] : moves_) {
      std::byte* const from = source.address(buffers);
      std::byte* const to = target.address(buffers);
      for (std::int64_t row = 0; add != nullptr && row < rows.extent; ++row) {
        std::byte* const sums = to + row * rows.to_step;
        add(std::array<const void*, 2>{sums, from + row * rows.from_step}.data(), sums, columns.extent);
      }
      if (add != nullptr || from == to) continue;
      if (rows.extent == 1 && columns.from_step == bytes && columns.to_step == bytes) {
        copy_bytes(from, to, columns.extent * bytes);
      } else {
        copy_block({from, rows.from_step, columns.from_step}, {to, rows.to_step, columns.to_step},
                   rows.extent, columns.extent, bytes);
      }
    }
  }

 private:
  std::vector<PlannedMove> moves_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Kernel> host_moves_kernel(std::span<const BlockMove> moves) {
  std::vector<cpu::PlannedMove> planned;
  planned.reserve(moves.size());
  std::int64_t elements = 0;
  for (const BlockMove& move : moves) {
    const std::optional<cpu::PlannedMove> one = cpu::plan_move(move);
    elements += move.to.view.size;
    if (!one || elements > thresholds.most_small_elements) return nullptr;
    planned.push_back(*one);
  }
  return std::make_unique<cpu::MovesKernel>(std::move(planned));
}

}  // namespace tape::detail

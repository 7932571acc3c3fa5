#include "tape/compile/placement.h"

#include "tape/compile/windows.h"
#include "tape/core/thresholds.h"

namespace tape::detail {
namespace {

bool is_assembled(const Dataflow& flow, NodeId id) {
  return (flow.kind(id) == OpKind::join || flow.kind(id) == OpKind::pad) && flow.is_fusable(id) &&
         !flow.fits_registers(id);
}

bool has_rows_of(const View& window, std::int64_t bytes) {
  return window.dense || window.shape[-1] * size_of(window.dtype) >= bytes;
}

bool takes_any_strides(OpKind kind) {
  return kind >= OpKind::map && kind <= OpKind::reduce && kind != OpKind::reshape;
}

class PiecePlacer {
 public:
  PiecePlacer(const Dataflow& flow, Schedule& schedule)
      : flow_(flow),
        schedule_(schedule),
        heavy_steps_before_(flow.size()),
        last_use_(flow.size()),
        wants_dense_(flow.size()),
        is_kept_(flow.size()) {
    std::uint32_t heavy_steps = 0;
    for (NodeId id = 0; id < flow.size(); ++id) {
      heavy_steps_before_[id] = heavy_steps;
      const OpKind kind = flow.kind(id);
      if (flow.nodes[id].role != Role::op && flow.nodes[id].role != Role::call) continue;
      if (kind == OpKind::opaque || kind > OpKind::reduce) ++heavy_steps;
      for (const NodeId input : flow.inputs(id)) last_use_[input] = id;
      if (takes_any_strides(kind) || kind == OpKind::product) continue;
      for (const NodeId input : flow.inputs(id)) wants_dense_[input] = true;
    }
    for (const NodeId id : flow.results) {
      if (id != no_node) is_kept_[id] = true;
    }
    for (const Dataflow::Write& write : flow.writes) is_kept_[write.value] = true;
  }

  // From the end, so that a Concat of Concats is placed before its pieces are.
  Placements run() {
    for (NodeId id = flow_.size(); id-- > 0;) {
      if (!is_assembled(flow_, id)) continue;
      if (!places_.contains(id)) {
        places_.emplace(id, schedule_.add_buffer(flow_.spec(id)));
        wholes_[places_.at(id).buffer] = id;
      }
      for (const Piece& piece : pieces_of(flow_, id, places_.at(id))) {
        place(piece.value, piece.window);
        if (!places_.contains(piece.value) && is_held_by_whole(piece, id))
          read_from_whole_.emplace(id, piece.value);
      }
    }
    return {std::move(places_), std::move(read_from_whole_)};
  }

 private:
  static constexpr std::uint32_t few_steps = 2;

  bool is_held_by_whole(const Piece& piece, NodeId whole) const {
    const NodeId id = piece.value;
    return flow_.kind(id) == OpKind::map && flow_.spec(id).shape == piece.window.view.shape &&
           has_rows_of(piece.window.view, block_alignment) && !wants_dense_[id] && !is_kept_[id] &&
           heavy_steps_before_[last_use_[id]] > heavy_steps_before_[whole] + few_steps &&
           heavy_steps_before_[last_use_[id]] <= heavy_steps_before_[last_use_[whole]] + few_steps;
  }

  void place(NodeId id, BufferView window) {
    if (flow_.spec(id).shape != window.view.shape) return;
    if (flow_.kind(id) == OpKind::reshape && flow_.uses[id] == 1) {
      const std::optional<BufferView> before =
          viewed(window, flow_.structure(id), flow_.spec(flow_.input(id, 0)));
      if (!before) return;
      window = *before;
      id = flow_.input(id, 0);
    }
    if (is_kept_[id] || flow_.nodes[id].role != Role::op || flow_.fits_registers(id) ||
        !can_write(id, window.view))
      return;
    if (!is_worth_writing_apart(schedule_, window) ||
        (!window.view.dense && wants_dense_[id] && flow_.uses[id] > 1))
      return;
    // The whole takes its memory when its first piece is made.
    const bool is_early =
        heavy_steps_before_[wholes_.at(window.buffer)] - heavy_steps_before_[id] > few_steps;
    if (is_early && schedule_.buffers[window.buffer].bytes > thresholds.most_early_joined_bytes) return;
    places_.try_emplace(id, window);
  }

  bool can_write(NodeId id, const View& window) const {
    const OpKind kind = flow_.kind(id);
    if (kind == OpKind::map || kind == OpKind::convert || is_assembled(flow_, id)) return true;
    if (flow_.is_plain_product(id)) return window.dense || (window.strides[1] == 1 && window.shape[1] > 1);
    // A scatter or a patch had better take its base's buffer.
    return window.dense && (kind == OpKind::opaque || kind == OpKind::reduce || kind == OpKind::gather ||
                            kind == OpKind::product || kind == OpKind::layer);
  }

  const Dataflow& flow_;
  Schedule& schedule_;
  std::vector<std::uint32_t> heavy_steps_before_;
  std::vector<NodeId> last_use_;
  std::vector<bool> wants_dense_, is_kept_;
  std::unordered_map<NodeId, BufferView> places_;
  std::unordered_map<BufferId, NodeId> wholes_;
  std::set<std::pair<NodeId, NodeId>> read_from_whole_;
};

}  // namespace

bool is_worth_writing_apart(const Schedule& schedule, const BufferView& window) {
  constexpr std::int64_t long_row_bytes = 256;
  return has_rows_of(window.view, long_row_bytes) ||
         schedule.buffers[window.buffer].bytes <= thresholds.most_early_joined_bytes / 4;
}

Placements place_pieces(const Dataflow& flow, Schedule& schedule) {
  bool any = false;
  for (NodeId id = 0; id < flow.size() && !any; ++id) any = is_assembled(flow, id);
  return any ? PiecePlacer(flow, schedule).run() : Placements();
}

}  // namespace tape::detail

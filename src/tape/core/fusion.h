// The seam between compiled programs and the kernels that only they use. A kernel is prepared once, and told
// on each run where the program's buffers are.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "tape/core/kernel_options.h"
#include "tape/core/thread_state.h"

namespace tape::detail {

using BufferId = std::uint32_t;
using BufferTable = std::byte* const*;

struct BufferAddress {
  std::byte* address(BufferTable buffers) const { return buffers[buffer] + offset; }

  BufferId buffer;
  std::int64_t offset;  // in bytes
};

// A view whose buffer has no address yet.
struct BufferView : BufferAddress {
  BufferView(BufferId in, std::int64_t from, View shown) : BufferAddress{in, from}, view(std::move(shown)) {}
  View at(BufferTable buffers) const {
    View placed = view;
    placed.data = address(buffers);
    return placed;
  }

  View view;  // its data is null
};

// Threads may run one at the same time.
class Kernel : Pinned {
 public:
  virtual ~Kernel() = default;
  virtual void run(BufferTable buffers) const = 0;
};

// Elementwise work over one shape, in one pass. Each element gets the bits of the separate ops.
struct LoopNest {
  struct Value {
    enum class Kind : std::uint8_t { load, map, convert };
    int arity() const;

    Kind kind;
    DType dtype;
    ElementOp element{};
    std::array<std::uint32_t, 3> inputs{};  // earlier values; for a load, which
  };
  struct Store {
    std::uint32_t value;
    BufferView to;
  };
  // Of floats, over `reduced`, into a dense view.
  struct Total {
    std::uint32_t value;
    Reduction reduction;
    BufferView to;
  };

  Shape shape;
  std::vector<BufferView> loads{};  // of that shape
  std::vector<Value> values{};
  // The store of a computed value may overwrite a load that no later value reads, if
  // can_work_in_place().
  std::vector<Store> stores{};
  std::vector<Total> totals{};
  AxisSet reduced{};
};
// `alike` may be a kernel for a nest that differs only in its buffers and offsets. The two then share their
// code.
std::unique_ptr<Kernel> host_loop_kernel(const LoopNest& nest, const Kernel* alike);
bool can_work_in_place(const Kernel& loop);

// One step on a few elements. Its operands are byte offsets in a buffer of registers. A register of several
// elements takes a multiple of `padded_register_bytes`, and that many follow the last.
inline constexpr std::uint32_t padded_register_bytes = 32;
struct SmallInstruction {
  enum class Form : std::uint8_t {
    map,      // `element` of a, b and c, on `count` elements each
    convert,  // a, to the dtype c
    splat,    // a's one element, `count` times
    collect,  // the elements whose offsets are listed from b on
    load,     // from buffer a, at the offset b + 2^32 c
    store,    // a, to buffer `out` at that offset
    reduce,   // `count` rows of a, each c long, by the Reduction b
    product,  // a b, with `count` results; c is 256 times the columns plus the depth
    stop
  };
  Form form;
  ElementOp element;
  DType dtype;  // of the inputs
  std::uint8_t count;
  std::uint32_t out, a, b, c;
};
struct SmallCode {
  // Blocks, which each end with a stop.
  std::vector<SmallInstruction> instructions;
  std::vector<std::uint32_t> lists;
  std::vector<std::byte> constants;  // the first registers, which the first block fills
  BufferId registers;
};
// One for each block.
std::vector<std::unique_ptr<Kernel>> host_small_kernels(SmallCode code);

// A copy, or an addition to what is there. `from` broadcasts.
struct BlockMove {
  BufferView from, to;
  bool adds = false;
};
// Does them in order, on one thread, with all their layout settled beforehand. It is null unless they are
// small, and each is a matrix.
std::unique_ptr<Kernel> host_moves_kernel(std::span<const BlockMove> moves);

// relu(a b + addend) in float32 or float64, with the last two steps optional. The rows of `out` and of the
// addend are contiguous.
struct FusedProduct {
  BufferView a, b, out;
  std::optional<BufferView> addend;  // of out's shape
  bool rectifies = false;
  std::optional<BufferView> workspace{};
};
// The bytes with which it takes no memory of its own, until it is given more threads. Nothing if it always
// does.
std::optional<std::int64_t> host_product_workspace(const FusedProduct& product);
std::unique_ptr<Kernel> host_product_kernel(const FusedProduct& product);

// A gather of rows that a scatter adds to other rows, with no copy of them between. The first call lists the
// picks by their target, in int32, and one list serves every scatter with those indices.
inline constexpr std::int64_t edge_lookahead = 16;
constexpr std::int64_t edge_list_size(std::int64_t edges, std::int64_t targets) {
  return targets + 2 + edges + edge_lookahead;
}
struct EdgeEnd {
  const View& indices;
  std::int64_t rows;
  const CallSite* site;  // is blamed for a bad index
};
void host_list_edges(const EdgeEnd& sources, const EdgeEnd& targets, const View& list);
// In float32 or float64, on dense views. `out` may be `base`.
void host_add_along_edges(Combine combine, const View& base, const View& source, const View& list,
                          const View& out);

}  // namespace tape::detail

// The seam between compiled programs and the kernels that only they use. A kernel is prepared once, and told on
// each run where the program's buffers are.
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

// A view whose buffer has no address yet.
struct BufferView {
  std::byte* address(BufferTable buffers) const { return buffers[buffer] + offset; }
  View at(BufferTable buffers) const {
    View placed = view;
    placed.data = address(buffers);
    return placed;
  }

  BufferId buffer;
  std::int64_t offset;  // in bytes
  View view;            // its data is null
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
  // A store may overwrite a load that no later value reads.
  std::vector<Store> stores{};
  std::vector<Total> totals{};
  AxisSet reduced{};
};
// `alike` may be a kernel for a nest that differs only in its buffers and offsets. The two then share their code.
std::unique_ptr<Kernel> host_loop_kernel(const LoopNest& nest, const Kernel* alike);

// One step on a few elements. Its operands are byte offsets in a buffer of registers. A register of several elements
// takes a multiple of `padded_register_bytes`, and that many follow the last.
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

// relu(a b + addend) in float32 or float64, with the last two steps optional. The rows of `out` and of the addend
// are contiguous.
struct FusedProduct {
  BufferView a, b, out;
  std::optional<BufferView> addend;  // of out's shape
  bool rectifies = false;
};
std::unique_ptr<Kernel> host_product_kernel(FusedProduct product);

// A scatter by rows that adds float32 or float64, whose updates are the rows `picks` of `source`, without a copy of
// them. The source and the base are dense. It costs the size of the base too.
struct GatheredRows {
  const View& source;
  const View& picks;
  const CallSite* site;  // is blamed for a bad pick
};
void host_scatter_gathered(Combine combine, const View& base, const View& rows, const GatheredRows& updates,
                           const View& out);

}  // namespace tape::detail

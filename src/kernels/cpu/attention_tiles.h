// Attention, one tile of scores at a time, on one thread.
#pragma once

#include <optional>
#include <utility>

#include "kernels/cpu/simd.h"
#include "tape/core/allocator.h"
#include "tape/core/tensor_impl.h"

namespace tape::detail::cpu {

// An operand's matrix for each entry of a batch. The entries are counted with the batch axes in `order`.
class EntryMatrices {
 public:
  EntryMatrices(const View* x, const Shape& batch, const Dims& order);

  bool exists() const { return view_.has_value(); }
  DType dtype() const { return view_ ? view_->dtype : DType::float32; }
  // Its data is null if the operand is. An axis of extent 1 has a step of 0.
  Block from(std::int64_t entry, std::int64_t row, std::int64_t column = 0) const;

 private:
  std::optional<View> view_;
};

// How many queries, and how many keys, a tile has at most.
std::pair<std::int64_t, std::int64_t> attention_tile_sides(std::int64_t queries, std::int64_t keys);

// Rows [first, first + count) of the queries or the keys.
struct Positions {
  std::int64_t first, count;
};

// What the threads of one pass share. Everything that is written is dense and starts as zeros.
class AttentionTiles : Pinned {
 public:
  struct Backward {
    const View &gradient, &means;  // the second is that of gradient * out, along each row
    AttentionGradients wanted;     // which may be float64 beside float32 inputs
  };
  AttentionTiles(const AttentionProblem& problem, const View& out, const View& notes, const Dims& order,
                 bool zeros_absorb, const Backward* backward = nullptr);

  std::int64_t query_blocks() const { return divide_up(queries_, tile_queries_); }
  std::int64_t key_blocks() const { return divide_up(keys_, tile_keys_); }
  std::int64_t workspace_bytes() const { return 2 * tile_bytes_ + product_bytes_ + term_bytes_; }

  // Takes the keys of one block into the result of the queries of another.
  void forward(std::int64_t entry, std::int64_t query_block, std::int64_t key_block,
               std::byte* workspace) const;
  // Adds that tile's terms to the gradients.
  void backward(std::int64_t entry, std::int64_t query_block, std::int64_t key_block,
                std::byte* workspace) const;

 private:
  // Batches of matrices that a product can read, which are a copy where it could not read the given ones.
  struct Factor {
    Factor(const View* x, bool may_have_16_bits, const Shape& batch, const Dims& order);
    MatrixOperand from(std::int64_t entry, std::int64_t row, bool transposed = false) const;

    Tensor copy;
    const View* view;
    MatrixOperand layout;
    EntryMatrices entries;
  };
  struct Tile {
    Positions queries, keys;
    ScoreTile scores;
  };

  // Nothing, if no query sees any of its keys.
  std::optional<Tile> scored_tile(std::int64_t entry, std::int64_t query_block, std::int64_t key_block,
                                  std::byte* workspace) const;
  // The product's b lies in `b`.
  void multiply(Gemm product, const Factor& b, std::byte* workspace) const;
  // The same, added to dense rows of `total`.
  void add_product(Gemm product, const Factor& b, Block total, DType total_dtype, std::byte* workspace) const;

  AttentionSettings settings_;
  bool zeros_absorb_;
  DType dtype_;
  Shape batch_;
  std::int64_t queries_, keys_, features_, width_;
  std::int64_t tile_queries_, tile_keys_, tile_leading_, tile_bytes_, product_bytes_,
      term_bytes_ = product_bytes_;
  Factor query_, key_, value_, gradient_;
  EntryMatrices bias_, mask_, out_, notes_, means_, of_query_, of_key_, of_value_, of_bias_;
};

}  // namespace tape::detail::cpu

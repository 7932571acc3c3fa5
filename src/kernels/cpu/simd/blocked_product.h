// The float product, on Eigen's portable vector types. A block of b is laid out in panels that fit the
// second-level cache. Then each strip of a, from the first-level cache, meets every panel, with a tile of the
// result in registers. Unlike a library's, it takes its workspace from the caller.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/cpu/simd/loops.h"

namespace tape::detail::cpu::TAPE_SIMD {

template <class T>
class BlockedProduct {
 public:
  static std::int64_t workspace_bytes(const Gemm& product) {
    const std::int64_t depth = block_depth(product.k);
    const std::int64_t bytes = depth * std::min(round_up(product.n, width), widest_block(depth)) * element;
    return round_up(bytes, 64);
  }

  static void run(const Gemm& product, T* workspace) {
    const std::int64_t most_depth = block_depth(product.k);
    const std::int64_t most_columns = round_up(even_share(product.n, widest_block(most_depth)), width);
    // Packing pays only if the block is used often, or lies badly for the caches.
    const std::int64_t b_bytes = product.k * product.b.leading * element;
    const bool in_place =
        !product.b.transposed && b_bytes <= (product.m <= 8 * height ? block_bytes : block_bytes / 8);
    const Matrix a(product.a);
    const Matrix b(product.b);
    for (std::int64_t column = 0; column < product.n; column += most_columns) {
      for (std::int64_t inner = 0; inner < product.k; inner += most_depth) {
        Panels panels{b.from(inner, column),
                      workspace,
                      std::min(most_depth, product.k - inner),
                      std::min(most_columns, product.n - column),
                      0,
                      inner > 0};
        if (in_place) panels.columns_in_place = panels.columns / width * width;
        pack(panels, workspace);
        multiply_block(a.from(0, inner), product.m, panels, reinterpret_cast<T*>(product.out) + column,
                       product.out_leading);
      }
    }
  }

 private:
  using Packet = typename Eigen::internal::packet_traits<T>::type;
  static constexpr std::int64_t element = sizeof(T);
  static constexpr int lanes = Eigen::internal::packet_traits<T>::size;
  // Twelve sums, two vectors of b and one of a fit in sixteen registers.
  static constexpr int height = 6;
  static constexpr int width = 2 * lanes;
  static constexpr std::int64_t deepest_block = 1280 / element;
  static constexpr std::int64_t block_bytes = 256 << 10;

  struct Matrix {
    explicit Matrix(const MatrixOperand& x)
        : Matrix(reinterpret_cast<const T*>(x.data), x.transposed ? 1 : x.leading,
                 x.transposed ? x.leading : 1) {}
    Matrix(const T* first, std::int64_t down, std::int64_t across)
        : data(first), row_step(down), column_step(across) {}
    const T* at(std::int64_t row, std::int64_t column) const {
      return data + row * row_step + column * column_step;
    }
    Matrix from(std::int64_t row, std::int64_t column) const {
      return {at(row, column), row_step, column_step};
    }

    const T* data;
    std::int64_t row_step, column_step;
  };

  // A block of b. The columns that are not read in place are in `packed`, as [panel][depth][width].
  struct Panels {
    Matrix source;
    const T* packed;
    std::int64_t depth, columns, columns_in_place;
    bool accumulate;
  };

  static std::int64_t round_up(std::int64_t count, std::int64_t to) { return divide_up(count, to) * to; }
  static std::int64_t even_share(std::int64_t count, std::int64_t most) {
    return count <= most ? count : divide_up(count, divide_up(count, most));
  }
  static std::int64_t block_depth(std::int64_t k) { return even_share(k, deepest_block); }
  static std::int64_t widest_block(std::int64_t depth) {
    return block_bytes / element / width / depth * width;
  }
  static Packet load(const T* from) { return Eigen::internal::ploadu<Packet>(from); }
  static void store(T* to, const Packet& values) { Eigen::internal::pstoreu(to, values); }

  static void pack(const Panels& panels, T* to) {
    const Matrix b = panels.source;
    const std::int64_t depth = panels.depth;
    const std::int64_t first = panels.columns_in_place;
    const std::int64_t whole = panels.columns / width * width;
    const auto place = [&](std::int64_t row, std::int64_t column) {
      return to + (column - first) / width * width * depth + row * width + column % width;
    };
    if (b.column_step == 1) {
      for (std::int64_t row = 0; first < whole && row < depth; ++row) {
        for (std::int64_t column = 0; column < whole; column += width)
          std::memcpy(to + column * depth + row * width, b.at(row, 0) + column, width * element);
      }
    } else {
      for (std::int64_t column = 0; column < whole; column += lanes)
        transpose_columns(b.from(0, column), depth, place(0, column));
    }
    if (whole == panels.columns) return;
    T* last = place(0, whole);
    std::fill_n(last, depth * width, T{0});
    for (std::int64_t column = whole; column < panels.columns; ++column) {
      for (std::int64_t row = 0; row < depth; ++row) last[row * width + column - whole] = *b.at(row, column);
    }
  }

  static void transpose_columns(const Matrix& b, std::int64_t depth, T* to) {
    std::int64_t row = 0;
    for (; row + lanes <= depth; row += lanes) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-attributes"
      Eigen::internal::PacketBlock<Packet, lanes> square;
#pragma GCC diagnostic pop
      for (int i = 0; i < lanes; ++i) square.packet[i] = load(b.data + row + i * b.column_step);
      Eigen::internal::ptranspose(square);
      for (int i = 0; i < lanes; ++i) store(to + (row + i) * width, square.packet[i]);
    }
    for (; row < depth; ++row) {
      for (int i = 0; i < lanes; ++i) to[row * width + i] = *b.at(row, i);
    }
  }

  static void multiply_block(const Matrix& a, std::int64_t m, const Panels& panels, T* out,
                             std::int64_t leading) {
    static constexpr std::array strips = {multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
                                          multiply_strip<4>, multiply_strip<5>, multiply_strip<6>};
    for (std::int64_t row = 0, rows = 0; row < m; row += rows) {
      // A strip of under four rows waits on its own sums, so the last two share the rows out.
      const std::int64_t left = m - row;
      rows = left <= height ? left : left <= 9 ? (left + 1) / 2 : height;
      strips[rows - 1](a.from(row, 0), panels, out + row * leading, leading);
    }
  }

  template <int rows>
  static void multiply_strip(Matrix a, const Panels& panels, T* out, std::int64_t leading) {
    const std::int64_t depth = panels.depth;
    std::array<T, deepest_block * rows> gathered;
    if (a.column_step != 1 && panels.columns > width) {
      for (std::int64_t i = 0; i < depth; ++i) std::memcpy(&gathered[i * rows], a.at(0, i), rows * element);
      a = {gathered.data(), 1, rows};
    }
    std::int64_t column = 0;
    for (; column < panels.columns_in_place; column += width)
      multiply_tile<rows, 2>(a, panels.source.data + column, panels.source.row_step, depth, panels.accumulate,
                             out + column, leading);
    const T* b = panels.packed;
    for (; column + width <= panels.columns; column += width, b += depth * width)
      multiply_tile<rows, 2>(a, b, width, depth, panels.accumulate, out + column, leading);

    const std::int64_t left = panels.columns - column;
    if (left == 0) return;
    std::array<T, std::size_t{rows} * width> tile;
    (left <= lanes ? multiply_tile<rows, 1> : multiply_tile<rows, 2>)(a, b, width, depth, false, tile.data(),
                                                                      width);
    for (int row = 0; row < rows; ++row) {
      T* to = out + row * leading + column;
      for (std::int64_t i = 0; i < left; ++i)
        to[i] = panels.accumulate ? to[i] + tile[row * width + i] : tile[row * width + i];
    }
  }

  template <int rows, int vectors>
  [[gnu::noinline, gnu::flatten]] static void multiply_tile(const Matrix& a, const T* b, std::int64_t b_step,
                                                            std::int64_t depth, bool accumulate, T* out,
                                                            std::int64_t leading) {
    // Unrolled at compile time, so that the sums stay in registers at any level of optimisation.
    const auto each_sum = [](auto body) {
      [&]<int... i>(std::integer_sequence<int, i...>) {
        (body(i / vectors, i % vectors), ...);
      }(std::make_integer_sequence<int, rows * vectors>());
    };
    Packet sums[rows][vectors];
    each_sum([&](int row, int v) { sums[row][v] = Eigen::internal::pset1<Packet>(0); });
    const std::int64_t row_step = a.row_step;
    const std::int64_t column_step = a.column_step;
#pragma GCC unroll 2
    for (std::int64_t i = 0; i < depth; ++i) {
      each_sum([&](int row, int v) {
        const Packet factor = Eigen::internal::pset1<Packet>(a.data[row * row_step + i * column_step]);
        sums[row][v] = Eigen::internal::pmadd(factor, load(b + i * b_step + v * lanes), sums[row][v]);
      });
    }
    if (accumulate)
      each_sum([&](int row, int v) {
        sums[row][v] = Eigen::internal::padd(load(out + row * leading + v * lanes), sums[row][v]);
      });
    each_sum([&](int row, int v) { store(out + row * leading + v * lanes, sums[row][v]); });
  }
};

}  // namespace tape::detail::cpu::TAPE_SIMD

// The float product, on Eigen's portable vector types. A block of b is laid out in panels that fit the
// second-level cache. Then each strip of a, from the first-level cache, meets every panel, with a tile of the
// result in registers. Unlike a library's, it takes its workspace from the caller.
#pragma once

#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "kernels/cpu/simd/registers.h"
#include "tape/core/thresholds.h"

namespace tape::detail::cpu::TAPE_SIMD {

template <class T>
class BlockedProduct {
 public:
  static std::int64_t workspace_bytes(const Gemm& product) {
    const std::int64_t depth = block_depth(product.k);
    const std::int64_t bytes = depth * std::min(round_up(product.n, width), widest_block(depth)) * element;
    return round_up(bytes, 64);
  }

  // b has elements of type Stored. Those of 16 bits are widened as they are laid out.
  template <class Stored>
  static void run(const Gemm& product, T* workspace) {
    const std::int64_t most_depth = block_depth(product.k);
    const std::int64_t most_columns = round_up(even_share(product.n, widest_block(most_depth)), width);
    // Packing pays only if the block is used often, or lies badly for the caches.
    const std::int64_t b_bytes = product.k * product.b.leading * element;
    const bool in_place = !HalfType<Stored> && !product.b.transposed &&
                          b_bytes <= (product.m <= 8 * height ? block_bytes() : block_bytes() / 8);
    const Matrix a(product.a);
    const MatrixOf<Stored> b(product.b);
    for (std::int64_t column = 0; column < product.n; column += most_columns) {
      for (std::int64_t inner = 0; inner < product.k; inner += most_depth) {
        const MatrixOf<Stored> block = b.from(inner, column);
        Panels panels{reinterpret_cast<const T*>(block.data),
                      block.row_step,
                      workspace,
                      std::min(most_depth, product.k - inner),
                      std::min(most_columns, product.n - column),
                      0,
                      inner > 0 && product.joining == Joining::replaces ? Joining::adds : product.joining,
                      inner + most_depth < product.k ? Ending{} : ending_of(product).from(0, column)};
        if (in_place)
          panels.columns_in_place =
              panels.columns % lanes == 0 ? panels.columns : panels.columns / width * width;
        pack(block, panels, workspace);
        multiply_block(a.from(0, inner), product.m, panels, reinterpret_cast<T*>(product.out) + column,
                       product.out_leading);
      }
    }
  }

 private:
  friend class LayerProduct;

  using Packet = typename Eigen::internal::packet_traits<T>::type;
  static constexpr std::int64_t element = sizeof(T);
  static constexpr int lanes = Eigen::internal::packet_traits<T>::size;
  // A tile's sums, a row of b and one vector of a fill the registers: 16, or 32 with AVX-512 and NEON.
  static constexpr int height = 6;
#ifdef __aarch64__
  static constexpr int tile_vectors = 4;
#else
  static constexpr int tile_vectors = sizeof(Packet) == 64 ? 4 : 2;
#endif
  static constexpr int width = tile_vectors * lanes;
  // The depth fixes the order of the sums, so it is the same for every instruction set.
  static constexpr std::int64_t deepest_block = usual_thresholds.product_depth_bytes / element;

  template <class Stored>
  struct MatrixOf {
    explicit MatrixOf(const MatrixOperand& x)
        : MatrixOf(reinterpret_cast<const Stored*>(x.data), x.transposed ? 1 : x.leading,
                   x.transposed ? x.leading : 1) {}
    MatrixOf(const Stored* first, std::int64_t down, std::int64_t across)
        : data(first), row_step(down), column_step(across) {}
    const Stored* at(std::int64_t row, std::int64_t column) const {
      return data + row * row_step + column * column_step;
    }
    MatrixOf from(std::int64_t row, std::int64_t column) const {
      return {at(row, column), row_step, column_step};
    }

    const Stored* data;
    std::int64_t row_step, column_step;
  };
  using Matrix = MatrixOf<T>;

  // A strip whose rows lie in pieces, as the patches of an image do, for packed panels. Columns in no stretch
  // are zeros. While a panel is read, a share of what lies `ahead` of it is fetched into the cache.
  struct Stretch {
    std::int64_t start, count;
    std::array<const T*, height> rows;
  };
  struct Stretches {
    const Stretch *first, *last;
    std::int64_t ahead;
  };

  // What happens to a finished sum on its way to memory.
  struct Ending {
    Ending from(std::int64_t row, std::int64_t column) const {
      return {addend != nullptr ? addend + row * leading + column : nullptr, leading, rectifies, bounds};
    }

    const T* addend = nullptr;
    std::int64_t leading = 0;
    bool rectifies = false;
    const std::array<T, 2>* bounds = nullptr;  // of a last clip, for Stretches only. They are not NaN
  };
  static Ending ending_of(const Gemm& product) {
    return {reinterpret_cast<const T*>(product.addend), product.addend_leading, product.rectifies};
  }

  // A block of b. The columns that are not read in place are in `packed`, as [panel][depth][width]. The last
  // panel is only as many vectors wide as it needs.
  struct Panels {
    const T* source;
    std::int64_t source_step;
    const T* packed;
    std::int64_t depth, columns, columns_in_place;
    Joining joining;
    Ending ending;
  };

  // Where a tile's sums go. Its last vector may reach past the result's edge.
  struct Tile {
    T* data;
    std::int64_t leading, last_lanes;
    Joining joining;
    Ending ending;
  };

  static std::int64_t round_up(std::int64_t count, std::int64_t to) { return divide_up(count, to) * to; }
  static std::int64_t even_share(std::int64_t count, std::int64_t most) {
    return count <= most ? count : divide_up(count, divide_up(count, most));
  }
  static std::int64_t block_depth(std::int64_t k) {
    return even_share(k, thresholds.product_depth_bytes / element);
  }
  static std::int64_t block_bytes() { return tile_vectors * thresholds.product_block_bytes; }
  static std::int64_t widest_block(std::int64_t depth) {
    return std::max<std::int64_t>(block_bytes() / element / width / depth, 1) * width;
  }

  static Packet zeros() { return Eigen::internal::pset1<Packet>(0); }
  // These touch only the first `count` elements.
  static Packet load(const T* from, std::int64_t count = lanes) {
    if (count == lanes) return Eigen::internal::ploadu<Packet>(from);
#ifdef EIGEN_VECTORIZE_AVX512
    return reinterpret_cast<Packet>(_mm512_maskz_loadu_ps(first_words(count), from));
#else
    std::array<T, lanes> values{};
    for (int i = 0; i < lanes; ++i) values[i] = i < count ? from[i] : 0;
    return load(values.data());
#endif
  }
  // Eigen's vectors need not be as wide as our registers.
  template <HalfType Half>
  static Packet load(const Half* from, std::int64_t count = lanes) {
    if constexpr (sizeof(Packet) == register_bytes) {
      return std::bit_cast<Packet>(Registers<T>::load(from, count));
    } else {
      std::array<T, lanes> values{};
      for (int i = 0; i < count; ++i) values[i] = from[i].widened();
      return load(values.data());
    }
  }
  static void store(T* to, const Packet& packet, std::int64_t count = lanes) {
    if (count == lanes) return Eigen::internal::pstoreu(to, packet);
#ifdef EIGEN_VECTORIZE_AVX512
    _mm512_mask_storeu_ps(to, first_words(count), reinterpret_cast<__m512>(packet));
#else
    std::array<T, lanes> values;
    store(values.data(), packet);
    for (int i = 0; i < lanes; ++i) {
      if (i < count) to[i] = values[i];
    }
#endif
  }
  // A mask with one bit for each four bytes of the elements.
  static std::uint16_t first_words(std::int64_t count) { return (1U << (count * element / 4)) - 1; }

  template <class Stored>
  static void pack(const MatrixOf<Stored> b, const Panels& panels, T* to) {
    if (panels.columns_in_place == panels.columns) return;
    const std::int64_t depth = panels.depth;
    const std::int64_t whole = panels.columns / width * width;
    if (b.column_step != 1) {
      for (std::int64_t column = 0; column < whole; column += width)
        pack_panel(b.from(0, column), depth, width, to + column * depth);
    } else if (panels.columns_in_place < whole) {
      for (std::int64_t row = 0; row < depth; ++row) {
        const Stored* ahead = b.at(std::min(row + 4, depth - 1), 0);
        for (std::int64_t column = 0; column < whole; column += width) {
          for (int v = 0; v < tile_vectors; ++v) {
            __builtin_prefetch(ahead + column + v * lanes);
            store(to + column * depth + row * width + v * lanes, load(b.at(row, 0) + column + v * lanes));
          }
        }
      }
    }
    if (whole < panels.columns)
      pack_panel(b.from(0, whole), depth, panels.columns - whole,
                 to + (whole - panels.columns_in_place) * depth);
  }

  template <class Stored>
  static void pack_panel(const MatrixOf<Stored>& b, std::int64_t depth, std::int64_t columns, T* to) {
    const std::int64_t step = round_up(columns, lanes);
    std::int64_t column = 0;
    for (; column + lanes <= columns; column += lanes)
      pack_vector(b.from(0, column), depth, std::integral_constant<int, lanes>(), to + column, step);
    if (column < columns) pack_vector(b.from(0, column), depth, columns - column, to + column, step);
  }

  // One vector of each row, with zeros after the first `columns` elements.
  template <class Stored>
  static void pack_vector(const MatrixOf<Stored> b, std::int64_t depth, auto columns, T* to,
                          std::int64_t step) {
    if (b.column_step == 1) {
      for (std::int64_t row = 0; row < depth; ++row) store(to + row * step, load(b.at(row, 0), columns));
      return;
    }
    std::int64_t row = 0;
    for (; row + lanes <= depth; row += lanes) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wignored-attributes"
      Eigen::internal::PacketBlock<Packet, lanes> square;
#pragma GCC diagnostic pop
      for (int i = 0; i < lanes; ++i)
        square.packet[i] = i < columns ? load(b.data + row + i * b.column_step) : zeros();
      Eigen::internal::ptranspose(square);
      for (int i = 0; i < lanes; ++i) store(to + (row + i) * step, square.packet[i]);
    }
    for (; row < depth; ++row) {
      for (int i = 0; i < lanes; ++i)
        to[row * step + i] = i < columns ? Registers<T>::load_one(b.at(row, i)) : 0;
    }
  }

  // A strip of under four rows waits on its own sums, so the last two share the rows out.
  static std::int64_t next_strip(std::int64_t rows_left) {
    return rows_left <= height ? rows_left : rows_left <= 9 ? (rows_left + 1) / 2 : height;
  }

  static void multiply_block(const Matrix& a, std::int64_t m, const Panels& panels, T* out,
                             std::int64_t leading) {
    static constexpr std::array strips = {multiply_strip<1>, multiply_strip<2>, multiply_strip<3>,
                                          multiply_strip<4>, multiply_strip<5>, multiply_strip<6>};
    for (std::int64_t row = 0, rows = 0; row < m; row += rows) {
      rows = next_strip(m - row);
      strips[rows - 1](a.from(row, 0), panels, out + row * leading, leading, panels.ending.from(row, 0));
    }
  }

  template <int rows>
  static void multiply_strip(const Matrix& strip, const Panels& panels, T* out, std::int64_t leading,
                             const Ending& ending) {
    const std::int64_t depth = panels.depth;
    Matrix a(strip.data, strip.row_step, strip.column_step);
    std::array<T, deepest_block * rows> gathered;
    if (a.column_step != 1 && panels.columns > width) {
      for (std::int64_t i = 0; i < depth; ++i) {
        std::memcpy(&gathered[i * rows], a.at(0, i), rows * element);
        __builtin_prefetch(a.at(0, i) + 64 / element, 0, 2);
      }
      a = {gathered.data(), 1, rows};
    }
    multiply_panels<rows>(a, panels, out, leading, ending);
  }

  template <int rows, class Strip>
  [[gnu::always_inline]] static inline void multiply_panels(const Strip& a, const Panels& panels, T* out,
                                                            std::int64_t leading, const Ending& ending) {
    const std::int64_t depth = panels.depth;
    static constexpr auto tiles = []<int... i>(std::integer_sequence<int, i...>) {
      return std::array{multiply_tile<rows, i + 1, Strip>...};
    }(std::make_integer_sequence<int, tile_vectors>());
    for (std::int64_t column = 0; column < panels.columns; column += width) {
      const std::int64_t columns = std::min<std::int64_t>(width, panels.columns - column);
      const std::int64_t vectors = divide_up(columns, lanes);
      const bool in_place = column < panels.columns_in_place;
      const T* b =
          in_place ? panels.source + column : panels.packed + (column - panels.columns_in_place) * depth;
      const std::int64_t b_step = in_place ? panels.source_step : vectors * lanes;
      tiles[vectors - 1](
          a, b, b_step, depth,
          {out + column, leading, columns - (vectors - 1) * lanes, panels.joining, ending.from(0, column)});
    }
  }

  template <int rows, int vectors, class Strip>
  [[gnu::noinline, gnu::flatten]] static void multiply_tile(const Strip& a, const T* b, std::int64_t b_step,
                                                            std::int64_t depth, const Tile& out) {
    const auto each_sum = [](auto body) TAPE_FLATTEN_FURTHER { for_each_in_tile<rows, vectors>(body); };
    Packet sums[rows][vectors];
    each_sum([&](int row, int v) {
      sums[row][v] = zeros();
      // The result's cache lines arrive while the sums are made.
      if (v * sizeof(Packet) % 64 == 0) __builtin_prefetch(out.data + row * out.leading + v * lanes, 1);
    });
    const auto add_terms = [&](const T* b_row, auto factor_of) TAPE_FLATTEN_FURTHER {
      each_sum([&](int row, int v) {
        const Packet factor = Eigen::internal::pset1<Packet>(factor_of(row));
        sums[row][v] = Eigen::internal::pmadd(factor, load(b_row + v * lanes), sums[row][v]);
      });
    };
    if constexpr (std::same_as<Strip, Matrix>) {
      const std::int64_t row_step = a.row_step;
      const std::int64_t column_step = a.column_step;
#pragma GCC unroll 2
      for (std::int64_t i = 0; i < depth; ++i)
        add_terms(b + i * b_step, [&](int row) { return a.data[row * row_step + i * column_step]; });
    } else {
      for (const Stretch* next = a.first; next != a.last; ++next) {
        const Stretch stretch = *next;
        const T* b_row = b + stretch.start * (vectors * lanes);
        const T* ahead = b + stretch.start * lanes + a.ahead;
#pragma GCC unroll 2
        for (std::int64_t i = 0; i < stretch.count; ++i) {
          __builtin_prefetch(ahead + i * lanes, 0, 2);
          add_terms(b_row + i * (vectors * lanes), [&](int row) { return stretch.rows[row][i]; });
        }
      }
    }
    const auto finish = [&, out](std::int64_t last_lanes) TAPE_FLATTEN_FURTHER {
      const auto count = [&](int v) { return v + 1 < vectors ? lanes : last_lanes; };
      const auto add = [&](const T* terms, std::int64_t leading) TAPE_FLATTEN_FURTHER {
        each_sum([&](int row, int v) {
          sums[row][v] =
              Eigen::internal::padd(load(terms + row * leading + v * lanes, count(v)), sums[row][v]);
        });
      };
      if (out.joining == Joining::subtracts)
        each_sum([&](int row, int v) { sums[row][v] = Eigen::internal::psub(zeros(), sums[row][v]); });
      const std::array<const T*, 2> terms = {out.joining != Joining::replaces ? out.data : nullptr,
                                             out.ending.addend};
#pragma GCC unroll 1
      for (int i = 0; i < 2; ++i) {
        if (terms[i] != nullptr) add(terms[i], i == 0 ? out.leading : out.ending.leading);
      }
      if (out.ending.rectifies) {
        each_sum([&](int row, int v) {
          Packet& sum = sums[row][v];
          sum = Eigen::internal::pselect(Eigen::internal::pcmp_le(sum, zeros()), zeros(), sum);
        });
      }
      if (std::same_as<Strip, Stretches> && out.ending.bounds != nullptr) {
        const Packet low = Eigen::internal::pset1<Packet>(out.ending.bounds->front());
        const Packet high = Eigen::internal::pset1<Packet>(out.ending.bounds->back());
        each_sum([&](int row, int v) {
          const Packet raised = low > sums[row][v] ? low : sums[row][v];
          sums[row][v] = high < raised ? high : raised;
        });
      }
      each_sum(
          [&](int row, int v) { store(out.data + row * out.leading + v * lanes, sums[row][v], count(v)); });
    };
    out.last_lanes == lanes ? finish(lanes) : finish(out.last_lanes);
  }
};

}  // namespace tape::detail::cpu::TAPE_SIMD

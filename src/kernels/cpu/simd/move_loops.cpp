// Copies of matrices whose rows are not contiguous on both sides.
#include <algorithm>
#include <utility>

#include "kernels/cpu/simd/registers.h"

namespace tape::detail::cpu::TAPE_SIMD {
namespace {

template <class Bits>
class Mover {
 public:
  static void move(Block from, Block to, std::int64_t rows, std::int64_t columns) {
    if (columns == 1 || (to.column_step != size && to.row_step == size && rows > 1)) {
      std::swap(from.row_step, from.column_step);
      std::swap(to.row_step, to.column_step);
      std::swap(rows, columns);
    }
    if (to.column_step != size) return one_by_one(from, to, rows, columns);
    if (from.column_step == 0) return fill(from, to, rows, columns);
    if (from.row_step == size) {
      const auto interleaves = [&]<int count> {
        for (std::int64_t row = 0; row < rows; ++row) {
          for (int i = 0; i < count; ++i)
            row_of(to, 0)[row * count + i] =
                reinterpret_cast<const Bits*>(from.data + i * from.column_step)[row];
        }
      };
      if (to.row_step == columns * size && with_small_constant(columns, interleaves)) return;
      if (rows >= side && columns >= side && side > 2) return transpose(from, to, rows, columns);
    }
    const auto takes_every = [&]<int step> {
      for (std::int64_t row = 0; row < rows; ++row) {
        const Bits* __restrict source = row_of(from, row);
        Bits* __restrict target = row_of(to, row);
        for (std::int64_t i = 0; i < columns; ++i) target[i] = source[i * step];
      }
    };
    if (from.column_step == size) return takes_every.template operator()<1>();
    if (columns >= lanes && from.column_step == -size) return takes_every.template operator()<-1>();
    if (columns >= lanes && with_small_constant(from.column_step / size, takes_every)) return;
    if (from.row_step == size && rows >= side && columns >= side) return transpose(from, to, rows, columns);
    one_by_one(from, to, rows, columns);
  }

 private:
  static constexpr std::int64_t size = sizeof(Bits);
  static constexpr int lanes = register_bytes / size;
  // Every instruction set can shuffle 16 bytes freely.
  static constexpr int side = 16 / size;
  using Short = typename Register<Bits, 16>::Type;

  static Bits* row_of(const Block& block, std::int64_t row) {
    return reinterpret_cast<Bits*>(block.data + row * block.row_step);
  }
  // The compiler vectorises a loop with such a stride.
  template <class Body>
  static bool with_small_constant(std::int64_t value, const Body& body) {
    if (value == 2) body.template operator()<2>();
    if (value == 3) body.template operator()<3>();
    if (value == 4) body.template operator()<4>();
    return value >= 2 && value <= 4;
  }

  static void one_by_one(const Block from, const Block to, std::int64_t rows, std::int64_t columns) {
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::byte* source = from.data + row * from.row_step;
      std::byte* target = to.data + row * to.row_step;
      for (std::int64_t i = 0; i < columns; ++i)
        std::memcpy(target + i * to.column_step, source + i * from.column_step, size);
    }
  }

  // A row ends with a store that overlaps the one before it. A shorter one overruns into the next rows.
  static void fill(const Block from, const Block to, std::int64_t rows, std::int64_t columns) {
    const auto value = [&](std::int64_t row) { return *row_of(from, row) + typename Register<Bits>::Type{}; };
    std::int64_t row = 0;
    if (columns >= lanes) {
      for (; row < rows; ++row) {
        const auto copies = value(row);
        Bits* target = row_of(to, row);
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < columns - lanes; i += lanes)
          std::memcpy(target + i, &copies, sizeof copies);
        std::memcpy(target + columns - lanes, &copies, sizeof copies);
      }
    } else if (to.row_step == columns * size) {
      for (; (rows - row) * columns >= lanes; ++row) {
        const auto copies = value(row);
        std::memcpy(row_of(to, row), &copies, sizeof copies);
      }
    } else {
      with_small_constant(columns, [&]<int count> {
        for (; row < rows; ++row) std::fill_n(row_of(to, row), count, Bits{*row_of(from, row)});
      });
    }
    for (; row < rows; ++row) std::fill_n(row_of(to, row), columns, *row_of(from, row));
  }

  template <int half, int... i>
  static Short zipped(Short a, Short b, std::integer_sequence<int, i...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (half * side / 2 + i / 2 + i % 2 * side)...);
  }
  [[gnu::always_inline]] static void transpose_square(const std::byte* from, std::int64_t from_step,
                                                      std::byte* to, std::int64_t to_step) {
    Short lines[side];
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) std::memcpy(&lines[i], from + i * from_step, 16);
#pragma GCC unroll 4
    for (int zipped_lines = 1; zipped_lines < side; zipped_lines *= 2) {
      Short next[side];
#pragma GCC unroll 8
      for (int i = 0; i < side / 2; ++i) {
        next[2 * i] = zipped<0>(lines[i], lines[i + side / 2], std::make_integer_sequence<int, side>());
        next[2 * i + 1] = zipped<1>(lines[i], lines[i + side / 2], std::make_integer_sequence<int, side>());
      }
#pragma GCC unroll 16
      for (int i = 0; i < side; ++i) lines[i] = next[i];
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; ++i) std::memcpy(to + i * to_step, &lines[i], 16);
  }
  // The last square of each side overlaps the one before it.
  static void transpose_squares(const Block from, const Block to, std::int64_t rows, std::int64_t columns) {
    for (std::int64_t next_row = 0; next_row < rows; next_row += side) {
      const std::int64_t row = std::min(next_row, rows - side);
      for (std::int64_t next = 0; next < columns; next += side) {
        const std::int64_t column = std::min(next, columns - side);
        transpose_square(from.data + row * size + column * from.column_step, from.column_step,
                         to.data + row * to.row_step + column * size, to.row_step);
      }
    }
  }
  // Lines that are a power of two apart evict each other. So each is read whole, and then written whole.
  static void transpose(const Block from, const Block to, std::int64_t rows, std::int64_t columns) {
    constexpr std::int64_t line = 64 / size;
    if (rows < line || columns < line || from.column_step % 256 != 0)
      return transpose_squares(from, to, rows, columns);
    alignas(64) std::array<std::byte, line * 64> staged;
    for (std::int64_t next_row = 0; next_row < rows; next_row += line) {
      const std::int64_t row = std::min(next_row, rows - line);
      for (std::int64_t next = 0; next < columns; next += line) {
        const std::int64_t column = std::min(next, columns - line);
        for (std::int64_t i = 0; i < line; ++i)
          std::memcpy(&staged[i * 64], from.data + row * size + (column + i) * from.column_step, 64);
        transpose_squares({staged.data(), size, 64},
                          {to.data + row * to.row_step + column * size, to.row_step, size}, line, line);
      }
    }
  }
};

}  // namespace

[[gnu::noinline]] void move_block(Block from, Block to, std::int64_t rows, std::int64_t columns,
                                  std::int64_t element_bytes) {
  visit_size(element_bytes, [&]<class Bits>() { Mover<Bits>::move(from, to, rows, columns); });
}

}  // namespace tape::detail::cpu::TAPE_SIMD

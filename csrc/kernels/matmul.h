// Products of small matrices that stay in the processor's first cache.
#pragma once

#include "kernels/rows.h"

namespace folded {

inline Index round_up(Index size, Index multiple) {
  return (size + multiple - 1) / multiple * multiple;
}

// `kBytes` is the size of a vector register.
template <class T, int kBytes>
struct SmallMatrices {
  static constexpr Index kLanes = kBytes / sizeof(T);
  // A product works on a multiple of this many rows, so its operands need room for them.
  static constexpr Index kRows = 2;
  typedef T Vector __attribute__((vector_size(kBytes), aligned(sizeof(T)), may_alias));

  // The left operand, whose element (m, k) is `data[m * down + k * across]`.
  struct Left {
    const T* data;
    Index down, across;
  };

  // `out = left * right`, or `out += left * right`. `right` and `out` are dense, with `columns` a
  // multiple of the lanes.
  template <bool kAdds>
  static void multiply(T* out, Left left, const T* right, Index rows, Index inner, Index columns) {
    Index at = 0;
    const auto strips = [&](auto vectors) {
      for (; at + vectors * kLanes <= columns; at += vectors * kLanes) {
        Index row = 0;
        const auto tiles = [&](auto tall) {
          for (; row + tall - kRows < rows; row += tall) {
            tile<kAdds, tall, vectors>(out + row * columns + at,
                                       {left.data + row * left.down, left.down, left.across},
                                       right + at, inner, columns);
          }
        };
        tiles(Fixed<6>{}), tiles(Fixed<4>{}), tiles(Fixed<2>{});
      }
    };
    // The sums of the largest tile fill three quarters of the vector registers.
    if constexpr (kBytes == 64) strips(Fixed<4>{});
    strips(Fixed<2>{});
    strips(Fixed<1>{});
  }

  // `out = factor * in`. Short rows would spend their time in a call of `memcpy`.
  static void copy(T* out, const T* in, Index count, T factor = 1) {
    Index at = 0;
    for (; at + kLanes <= count; at += kLanes) {
      *reinterpret_cast<Vector*>(out + at) = *reinterpret_cast<const Vector*>(in + at) * factor;
    }
    for (; at < count; ++at) out[at] = in[at] * factor;
  }

  // Copies the rows of `in`, which are `width` apart, to the columns of `out`, which are `columns`
  // apart. Both distances are multiples of the lanes.
  static void transpose(T* out, const T* in, Index columns, Index width) {
    for (Index row = 0; row < columns; row += kLanes) {
      for (Index at = 0; at < width; at += kLanes) {
        Vector square[kLanes], next[kLanes];
#pragma GCC unroll 16
        for (Index i = 0; i < kLanes; ++i) {
          square[i] = *reinterpret_cast<const Vector*>(in + (row + i) * width + at);
        }
        // Each round rotates the bits of an element's number by one, which ends in a transpose.
#pragma GCC unroll 4
        for (Index round = 1; round < kLanes; round *= 2) {
#pragma GCC unroll 8
          for (Index i = 0; i < kLanes / 2; ++i) {
            interleave(next + 2 * i, square[i], square[i + kLanes / 2],
                       std::make_index_sequence<kLanes>{});
          }
#pragma GCC unroll 16
          for (Index i = 0; i < kLanes; ++i) square[i] = next[i];
        }
#pragma GCC unroll 16
        for (Index i = 0; i < kLanes; ++i) {
          *reinterpret_cast<Vector*>(out + (at + i) * columns + row) = square[i];
        }
      }
    }
  }

 private:
  template <size_t... I>
  static void interleave(Vector* out, const Vector& a, const Vector& b, std::index_sequence<I...>) {
#ifdef __clang__
    out[0] = __builtin_shufflevector(a, b, (I % 2 * kLanes + I / 2)...);
    out[1] = __builtin_shufflevector(a, b, (I % 2 * kLanes + (I + kLanes) / 2)...);
#else
    using Places = decltype(a < b);
    out[0] = __builtin_shuffle(a, b, Places{(I % 2 * kLanes + I / 2)...});
    out[1] = __builtin_shuffle(a, b, Places{(I % 2 * kLanes + (I + kLanes) / 2)...});
#endif
  }

  template <bool kAdds, int kTall, int kVectors>
  static void tile(T* out, Left left, const T* right, Index inner, Index columns) {
    const auto cell = [=](int m, int n) {
      return reinterpret_cast<Vector*>(out + m * columns + n * kLanes);
    };
    Vector sums[kTall][kVectors] = {};
    for (Index k = 0; k < inner; ++k, left.data += left.across, right += columns) {
#pragma GCC unroll 8
      for (int m = 0; m < kTall; ++m) {
        const T factor = left.data[m * left.down];
#pragma GCC unroll 4
        for (int n = 0; n < kVectors; ++n) {
          sums[m][n] += *reinterpret_cast<const Vector*>(right + n * kLanes) * factor;
        }
      }
    }
#pragma GCC unroll 8
    for (int m = 0; m < kTall; ++m) {
#pragma GCC unroll 4
      for (int n = 0; n < kVectors; ++n)
        *cell(m, n) = kAdds ? *cell(m, n) + sums[m][n] : sums[m][n];
    }
  }
};

}  // namespace folded

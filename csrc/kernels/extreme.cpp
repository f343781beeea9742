#include "kernels/blocks.h"

namespace folded {
namespace {

template <class T, bool kLargest, class Width>
struct Finder {
  using Value = Compute<T>;

  Width width;
  // One row per range, or null if only `scratch` is to hold them.
  int32_t* all_places;
  Array<int32_t> scratch{width};

  int32_t* places_of(Index range) {
    return all_places ? all_places + range * width : scratch.data();
  }

  // A tie keeps the earlier value, and the first NaN stays.
  static bool beats(Value value, Value best) {
    return !(kLargest ? value <= best : value >= best) & (best == best);
  }

  // The winner among single values, in two passes that both vectorise.
  static int32_t search(const T* values, int32_t count) {
    Value best = values[0];
    int32_t first = count, first_nan = count;
    if constexpr (kLargest) {
#pragma omp simd reduction(max : best)
      for (int32_t i = 0; i < count; ++i) best = Value(values[i]) > best ? Value(values[i]) : best;
    } else {
#pragma omp simd reduction(min : best)
      for (int32_t i = 0; i < count; ++i) best = Value(values[i]) < best ? Value(values[i]) : best;
    }
#pragma omp simd reduction(min : first, first_nan)
    for (int32_t i = 0; i < count; ++i) {
      const Value value = values[i];
      const int32_t if_best = value == best ? i : count, if_nan = value != value ? i : count;
      first = if_best < first ? if_best : first;
      first_nan = if_nan < first_nan ? if_nan : first_nan;
    }
    // Neither is found only if another thread is writing the values.
    return std::min(first_nan < count ? first_nan : first, count - 1);
  }

  void empty(Index range) { std::fill_n(places_of(range), Index(width), -1); }

  void add(const Block<T>& block, T* out) {
    if (all_places && block.length > INT32_MAX) {
      throw std::overflow_error("max and min locate values among at most 2**31 - 1 leaves");
    }
    int32_t* out_places = places_of(block.range);
    if (std::is_same_v<Width, Fixed<1>> && block.count > 16) {
      const int32_t at = search(block.rows, block.count);
      if (block.first() || beats(block.rows[at], *out))
        *out = block.rows[at], *out_places = block.place + at;
      return;
    }
    each_tile(width, [&](Index at, auto tile) {
      Value best[tile];
      int32_t places[tile];
      const T* row = block.rows + at;
      if (block.first()) {
        block.prefetch(row, tile);
        FOLDED_LANES(i, tile) best[i] = row[i], places[i] = 0;
      } else {
        FOLDED_LANES(i, tile) best[i] = out[at + i], places[i] = out_places[at + i];
      }
      for (Index r = block.first(); r < block.count; ++r) {
        const int32_t place = block.place + r;
        row = block.row(r, width) + at;
        block.prefetch(row, tile);
        FOLDED_LANES(i, tile) {
          const Value value = row[i];
          const bool better = beats(value, best[i]);
          best[i] = better ? value : best[i];
          places[i] = better ? place : places[i];
        }
      }
      FOLDED_LANES(i, tile) store(out[at + i], best[i]), out_places[at + i] = places[i];
    });
  }
};

}  // namespace

std::pair<Tensor, std::optional<Tensor>> extreme(const View& data, const Pooling& pooling,
                                                 bool largest, bool with_places) {
  pooling.ranges.require(pooling.source, pooling.target);
  const Shape features = data.features(pooling.source.shape());
  Tensor values(data.dtype, joined(pooling.target.shape(), features));
  std::optional<Tensor> places;
  if (with_places) places.emplace(dtype_of<int32_t>(), joined({pooling.ranges.count()}, features));
  int32_t* all_places = places ? places->as<int32_t>() : nullptr;

  with_real_type(data.dtype, [&](auto type) {
    using T = decltype(type);
    with_width(product(features), [&](auto width) {
      const auto find = [&](auto direction) {
        using Reducer = Finder<T, decltype(direction)::value, decltype(width)>;
        reduce_blocks<T, T>(data, pooling, width, values,
                            [=] { return Reducer{width, all_places}; });
      };
      largest ? find(std::true_type{}) : find(std::false_type{});
    });
  });
  return {std::move(values), std::move(places)};
}

}  // namespace folded

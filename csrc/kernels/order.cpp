#include "kernels/rows.h"

namespace folded {
namespace {

template <class T>
using Key = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

// An integer that sorts like the value. As in torch, NaN is the largest, and -0 ties with 0.
template <class T>
Key<T> key_of(T value) {
  if constexpr (std::is_integral_v<T>) {
    return value;
  } else {
    constexpr Key<T> kLargest = std::numeric_limits<Key<T>>::max();
    const auto bits = bit_cast<Key<T>>(value);
    return value != value ? kLargest : bits < 0 ? -(bits & kLargest) : bits;
  }
}

constexpr Index kCounted = 512, kLanes = 16;

// A key's place is the number of keys that go before it. Counting them has no branch, and beats
// a comparison sort on rows of hundreds. `keys` must be readable up to a multiple of `kLanes`.
template <class K, class Put>
void sort_by_counting(const K* keys, Index count, Put put) {
  for (Index first = 0; first < count; first += kLanes) {
    K own[kLanes], places[kLanes] = {};
    FOLDED_LANES(i, kLanes) own[i] = keys[first + i];
    const Index last = std::min(first + kLanes, count);
    for (Index at = 0; at < first; ++at) FOLDED_LANES(i, kLanes) places[i] += keys[at] <= own[i];
    for (Index at = first; at < last; ++at) {
      const K key = keys[at], lane = at - first;
      for (K i = 0; i < kLanes; ++i) places[i] += (key < own[i]) | ((key == own[i]) & (lane < i));
    }
    for (Index at = last; at < count; ++at) FOLDED_LANES(i, kLanes) places[i] += keys[at] < own[i];
    for (Index at = first; at < last; ++at) put(places[at - first], at);
  }
}

}  // namespace

std::pair<Tensor, Tensor> sorting_order(const View& leaves, const Ranges& ranges, bool descending,
                                        int threads) {
  if (!ranges.is_partition()) throw std::invalid_argument("rows cannot overlap");
  const Index width = product(leaves.features({ranges.leaves()}));
  Tensor order(dtype_of<Index>(), leaves.shape), ranks(dtype_of<Index>(), leaves.shape);
  with_type_among<float, double, int64_t>(leaves.dtype, [&](auto type) {
    using T = decltype(type);
    const auto kernel = [width, in = leaves.as<T>(), offsets = ranges.begins(),
                         flip = -Key<T>(descending), to_order = order.as<Index>(),
                         to_ranks = ranks.as<Index>()](Index row, Index stop) {
      Key<T> keys[kCounted + kLanes] = {};
      std::vector<std::pair<Key<T>, Index>> pairs;
      for (; row < stop; ++row) {
        const Index begin = offsets[row], count = offsets[row + 1] - begin;
        for (Index start = begin * width; count && start < (begin + 1) * width; ++start) {
          const auto key = [=](Index at) -> Key<T> {
            return key_of(in[start + at * width]) ^ flip;
          };
          const auto put = [=](Index place, Index rank) { to_ranks[start + place * width] = rank; };
          if (count <= kCounted) {
            for (Index at = 0; at < count; ++at) keys[at] = key(at);
            sort_by_counting(keys, count, put);
            continue;
          }
          pairs.resize(count);
          for (Index at = 0; at < count; ++at) pairs[at] = {key(at), at};
          std::sort(pairs.begin(), pairs.end());
          for (Index at = 0; at < count; ++at) put(at, pairs[at].second);
        }
        for (Index at = begin * width; at < (begin + count) * width; ++at) {
          to_order[at] = begin + to_ranks[at];
        }
      }
    };
    run(ranges.count(), 32.0 * ranges.leaves() * width, threads, kernel);
  });
  return {std::move(order), std::move(ranks)};
}

}  // namespace folded

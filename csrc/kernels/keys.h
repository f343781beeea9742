// Values as integers that compare in the same way.
#pragma once

#include "kernels/rows.h"

namespace folded {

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

}  // namespace folded

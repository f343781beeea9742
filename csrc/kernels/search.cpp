#include "kernels/search.h"

#include "kernels/keys.h"

namespace folded {
namespace {

// The smallest key that at least `wanted` keys do not exceed. Each halving of the interval counts
// the keys without a branch, which beats a partition by comparisons.
template <class K>
K threshold_of(const K* keys, Index count, Index wanted) {
  K low = keys[0], high = keys[0];
  for (Index at = 0; at < count; ++at)
    low = std::min(low, keys[at]), high = std::max(high, keys[at]);
  while (low < high) {
    const K middle = (low >> 1) + (high >> 1) + (low & high & 1);
    Index below = 0;
    for (Index first = 0; first < count; first += 1 << 30) {
      const K *block = keys + first, size = std::min<Index>(count - first, 1 << 30);
      K found = 0;
      for (K at = 0; at < size; ++at) found += block[at] <= middle;
      below += found;
    }
    if (below == wanted) return middle;
    below > wanted ? high = middle : low = middle + 1;
  }
  return low;
}

// Writes the places of the `wanted` smallest keys in order, and moves those keys to the front.
template <class K>
void keep_smallest(K* keys, Index count, Index wanted, Index* places) {
  const K threshold = threshold_of(keys, count, wanted);
  Index ties = wanted;
  for (Index at = 0; at < count; ++at) ties -= keys[at] < threshold;
  for (Index at = 0, kept = 0; kept < wanted; ++at) {
    const K key = keys[at];
    const bool is_tie = (key == threshold) & (ties > 0);
    keys[kept] = key, places[kept] = at;
    kept += (key < threshold) | is_tie, ties -= is_tie;
  }
}

uint64_t hash_of(const Index* row, Index width) {
  uint64_t hash = 0;
  for (Index at = 0; at < width; ++at) {
    hash = (hash ^ hash >> 29 ^ uint64_t(row[at])) * 0x9E3779B97F4A7C15;
  }
  return hash;
}

}  // namespace

Tensor top_places(const View& leaves, const Ranges& ranges, const Structure& kept, bool largest,
                  bool by_value, int threads) {
  leaves.require(leaves.dtype, {ranges.leaves()});
  const Index *offsets = ranges.begins(), *bounds = kept.offsets().data();
  bool fits = ranges.is_partition() && kept.offsets().size() == ranges.count() + 1;
  for (Index row = 0; fits && row < ranges.count(); ++row) {
    fits = bounds[row + 1] - bounds[row] <= offsets[row + 1] - offsets[row];
  }
  if (!fits) throw std::invalid_argument("a parent has fewer leaves than are to be kept");

  Tensor result(dtype_of<Index>(), {kept.count()});
  with_type_among<float, double, int64_t>(leaves.dtype, [&](auto type) {
    using T = decltype(type);
    const auto kernel = [=, in = leaves.as<T>(), flip = -Key<T>(largest), all = result.as<Index>()](
                            Index row, Index stop) {
      std::vector<Key<T>> keys;
      std::vector<Index> places;
      std::vector<std::pair<Key<T>, Index>> pairs;
      for (; row < stop; ++row) {
        const Index count = offsets[row + 1] - offsets[row], wanted = bounds[row + 1] - bounds[row];
        if (wanted == 0) continue;
        if (Index(keys.size()) < count + kLanes) keys.resize(count + kLanes), places.resize(count);
        const T* values = in + offsets[row];
        Key<T>* own = keys.data();
        Index* out = all + bounds[row];
        for (Index at = 0; at < count; ++at) own[at] = key_of(values[at]) ^ flip;
        if (by_value && count <= 4 * kLanes) {
          Index first[4 * kLanes];
          sort_by_counting(own, count, [&](Index to, Index from) { first[to] = from; });
          std::copy_n(first, wanted, out);
          continue;
        }
        keep_smallest(own, count, wanted, by_value ? places.data() : out);
        if (by_value && wanted <= kCounted) {
          sort_by_counting(own, wanted, [&](Index to, Index from) { out[to] = places[from]; });
        } else if (by_value) {
          pairs.resize(wanted);
          for (Index at = 0; at < wanted; ++at) pairs[at] = {own[at], places[at]};
          std::sort(pairs.begin(), pairs.end());
          for (Index at = 0; at < wanted; ++at) out[at] = pairs[at].second;
        }
      }
    };
    run(ranges.count(), 32.0 * ranges.leaves(), threads, kernel);
  });
  return result;
}

Tensor find(const View& wanted, const Ranges& ours, const View& leaves, const Ranges& theirs,
            int threads) {
  const Index width = product(wanted.features({ours.leaves()}));
  wanted.require(dtype_of<Index>(), {ours.leaves(), width});
  leaves.require(dtype_of<Index>(), {theirs.leaves(), width});
  if (!ours.is_partition() || !theirs.is_partition() || ours.count() != theirs.count()) {
    throw std::invalid_argument("the two tensors have different parents");
  }
  Tensor result(dtype_of<Index>(), {ours.leaves()});
  const auto kernel = [width, asked = wanted.as<Index>(), all = leaves.as<Index>(),
                       own = ours.begins(), offsets = theirs.begins(),
                       out = result.as<Index>()](Index row, Index stop) {
    std::vector<Index> table;
    for (; row < stop; ++row) {
      if (own[row] == own[row + 1]) continue;
      const Index *rows = all + offsets[row] * width, count = offsets[row + 1] - offsets[row];
      // Open addressing, in a table that is at most a quarter full.
      const int shift = __builtin_clzll(4 * count + 3);
      table.assign(uint64_t{1} << (64 - shift), -1);
      const auto slot_of = [&, slots = table.data(), last = table.size() - 1](const Index* key) {
        for (uint64_t slot = hash_of(key, width) >> shift;; slot = (slot + 1) & last) {
          if (slots[slot] < 0) return slots + slot;
          Index differs = 0;
          for (Index at = 0; at < width; ++at) differs |= key[at] ^ rows[slots[slot] * width + at];
          if (!differs) return slots + slot;
        }
      };
      for (Index place = count - 1; place >= 0; --place) *slot_of(rows + place * width) = place;
      for (Index at = own[row]; at < own[row + 1]; ++at) out[at] = *slot_of(asked + at * width);
    }
  };
  run(ours.count(), 16.0 * (ours.leaves() + theirs.leaves()) * (width + 1), threads, kernel);
  return result;
}

}  // namespace folded

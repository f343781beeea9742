#include "kernels/keys.h"

namespace folded {

std::pair<Tensor, Tensor> sorting_order(const View& leaves, const Ranges& ranges, bool descending,
                                        int threads) {
  if (!ranges.is_partition()) throw std::invalid_argument("rows cannot overlap");
  const Index width = product(leaves.features({ranges.leaves()}));
  Tensor order(dtype_of<Index>(), leaves.shape), places(dtype_of<Index>(), leaves.shape);
  with_type_among<float, double, int64_t>(leaves.dtype, [&](auto type) {
    using T = decltype(type);
    const auto kernel = [width, in = leaves.as<T>(), offsets = ranges.begins(),
                         flip = -Key<T>(descending), to_order = order.as<Index>(),
                         to_places = places.as<Index>()](Index row, Index stop) {
      Key<T> keys[kCounted + kLanes] = {};
      std::vector<std::pair<Key<T>, Index>> pairs;
      for (; row < stop; ++row) {
        const Index begin = offsets[row], count = offsets[row + 1] - begin;
        for (Index start = begin * width; count && start < (begin + 1) * width; ++start) {
          const auto key = [=](Index at) -> Key<T> {
            return key_of(in[start + at * width]) ^ flip;
          };
          const auto put = [=](Index to, Index from) { to_places[start + to * width] = from; };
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
          to_order[at] = begin + to_places[at];
        }
      }
    };
    run(ranges.count(), 32.0 * ranges.leaves() * width, threads, kernel);
  });
  return {std::move(order), std::move(places)};
}

}  // namespace folded

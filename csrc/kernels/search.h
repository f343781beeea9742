// Kernels that look for leaves inside each range of a partition, and give their places.
#pragma once

#include "core/ranges.h"

namespace folded {

// The places of the largest or smallest single values, as many as `kept` has in each parent. They
// are in the order of their values, or else of the places. The earlier leaf wins a tie.
Tensor top_places(const View& leaves, const Ranges& ranges, const Structure& kept, bool largest,
                  bool by_value, int threads);

// For each row of `wanted`, the place of the first equal row of `leaves` in the matching range,
// or -1. Both are (leaf, feature), in int64.
Tensor find(const View& wanted, const Ranges& ours, const View& leaves, const Ranges& theirs,
            int threads);

}  // namespace folded

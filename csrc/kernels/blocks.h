// The loop that every reduction shares: over ranges, and over the blocks of rows in each.
#pragma once

#include "kernels/rows.h"

namespace folded {

// Adjacent rows of one range. A reduction keeps a tile in registers across a block, and carries
// it to the next block in memory. Blocks are short, so that reading them tile by tile still looks
// like one stream to the prefetcher, and float32 partial sums stay accurate.
template <class T>
struct Block {
  const T* rows;
  Index count;
  Index range, length;  // Its range, and how many leaves that has.
  Index rank;           // Of the first row, in the range.

  bool first() const { return rank == 0; }
  bool last() const { return rank + count == length; }
};

// `make()` gives each thread a reducer, with `add(block, out)` and `empty(range)`.
template <class T, class Out, class Width, class Make>
void reduce_blocks(const View& data, const Pooling& pooling, Width width, Tensor& result,
                   Make make) {
  const T* in = data.as<T>();
  Out* out = result.as<Out>();
  const Index *begins = pooling.ranges.begins(), *ends = pooling.ranges.ends();
  const Index most = width >= 64 ? 16 : 256;
  const auto kernel = [=](Index range, Index stop) {
    auto reducer = make();
    Placement::Cursor reader(pooling.source);
    RowWriter writer(out, pooling.target, width, range, stop);
    for (; range < stop; ++range) {
      Out* row = writer.row(range);
      const Index begin = begins[range], end = ends[range];
      if (begin == end) {
        writer.zero(row, 1);
        reducer.empty(range);
      }
      for (Index leaf = begin; leaf < end;) {
        const T* rows = in + reader.seek(leaf) * width;
        const Index count = std::min(std::min(reader.end(), end) - leaf, most);
        reducer.add(Block<T>{rows, count, range, end - begin, leaf - begin}, row);
        leaf += count;
      }
    }
  };
  run(pooling.ranges.count(), bytes_touched(pooling, width, data.dtype), pooling.threads, kernel);
}

}  // namespace folded

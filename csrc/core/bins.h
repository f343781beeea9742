// Batches of samples whose lengths add up to nearly a budget.
#pragma once

#include <vector>

#include "core/memory.h"

namespace folded {

class Bins {
 public:
  // Each length is from 1 to `budget`. A batch has at most `most_samples`.
  Bins(const Index* lengths, Index count, Index budget, Index most_samples);

  // How many batches there are if each takes the longest sample that fits, again and again.
  Index fewest() const { return fewest_; }

  struct Epoch {
    Array<Index> samples;
    // Where each batch starts among the samples, and their end.
    Array<Index> bounds;
  };
  // Fills at most `batches` batches; that number must be at least `fewest`. With `shuffle`, as many
  // samples as that number allows meet at random.
  Epoch fill(Index batches, bool shuffle, uint64_t seed) const;

 private:
  // A sample's number in the high bits, and its class in the low ones.
  using Entry = uint64_t;
  class Filler;

  Index budget_, most_samples_, fewest_;
  // A class is the samples of one length. Class 0 is always empty, and the lengths increase.
  std::vector<Index> lengths_, counts_;
  // A quarter of the samples are no longer than this.
  Index short_ = 0;
  int class_bits_ = 0;
  Array<Entry> entries_;
};

}  // namespace folded

// The lengths of the lists at one depth, as they are read.
#pragma once

#include "core/structure.h"

namespace folded {

// While all lengths are equal it stores none of them, so feature axes cost no memory.
class Level {
 public:
  void push_each(const Index* lengths, Index count) {
    for (; count > 0 && accepts_evenly(*lengths); --count, ++lists_) longest_ = *lengths++;
    if (count == 0) return;
    if (even_) store_offsets();
    Index *offsets = offsets_.reserve(count), total = offsets_.back(), longest = longest_;
    for (Index i = 0; i < count; ++i) {
      offsets[i] = total += lengths[i];
      longest = std::max(longest, lengths[i]);
    }
    offsets_.commit(count);
    longest_ = longest;
    lists_ += count;
  }

  void push(Index length, Index times) {
    if (times > 0 && accepts_evenly(length)) {
      longest_ = length;
      lists_ += times;
    } else {
      while (times--) push_each(&length, 1);
    }
  }

  void expect_growth(double factor) { offsets_.expect_growth(factor); }

  bool even() const { return even_; }
  bool accepts_evenly(Index length) const { return even_ && (lists_ == 0 || length == longest_); }
  Index lists() const { return lists_; }
  Index longest() const { return longest_; }

  Structure::Pointer finish(Structure::Pointer outer) {
    if (even_) store_offsets();
    offsets_.trim();
    return std::make_shared<Structure>(std::move(outer),
                                       std::make_shared<Offsets>(std::move(offsets_)), longest_);
  }

 private:
  __attribute__((noinline)) void store_offsets() {
    Index* offsets = offsets_.reserve(lists_ + 1);
    for (Index i = 0; i <= lists_; ++i) offsets[i] = i * longest_;
    offsets_.commit(lists_ + 1);
    even_ = false;
  }

  Offsets offsets_;
  Index lists_ = 0, longest_ = 0;
  bool even_ = true;
};

}  // namespace folded

// The lengths of the lists at one depth, as they are read.
#pragma once

#include "core/structure.h"

namespace folded {

// While all lengths are equal it stores none of them, so feature axes cost no memory.
class Level {
 public:
  void push(Index length) {
    if (even_ && (length == longest_ || lists_ == 0)) {
      longest_ = length;
    } else {
      if (even_) store_offsets();
      offsets_.push(offsets_.back() + length);
      longest_ = std::max(longest_, length);
    }
    ++lists_;
  }

  void push(Index length, Index times) {
    if (times > 0 && accepts_evenly(length)) {
      longest_ = length;
      lists_ += times;
    } else {
      while (times--) push(length);
    }
  }

  bool even() const { return even_; }
  bool accepts_evenly(Index length) const { return even_ && (lists_ == 0 || length == longest_); }
  Index lists() const { return lists_; }
  Index longest() const { return longest_; }

  Structure::Pointer finish(Structure::Pointer outer) {
    if (even_) store_offsets();
    offsets_.set_capacity(offsets_.size());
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

// The lengths of the lists at one depth, as they are read.
#pragma once

#include "core/structure.h"

namespace folded {

// While all lengths are equal, a level stores none of them, so feature axes cost no memory.
class Level {
 public:
  // Takes `length(0)`, `length(1)` and so on until one is negative, and returns how many it took.
  // It asks for each length once.
  template <class Length>
  __attribute__((always_inline)) Index push_while(Index count, Length length_of) {
    Index at = 0;
    for (; even_ && at < count; ++at, ++lists_) {
      const Index length = length_of(at);
      if (length < 0) return at;
      if (!accepts_evenly(length)) {
        store_offsets();
        *offsets_.reserve(1) = lists_ * longest_ + length;
        offsets_.commit(1);
      }
      longest_ = std::max(longest_, length);
    }
    if (at == count) return at;
    const Index first = at;
    Index *offsets = offsets_.reserve(count - at), total = offsets_.back(), longest = longest_;
    for (Index length; at < count && (length = length_of(at)) >= 0; ++at) {
      *offsets++ = total += length;
      longest = std::max(longest, length);
    }
    offsets_.commit(at - first);
    longest_ = longest;
    lists_ += at - first;
    return at;
  }

  void push_each(const Index* lengths, Index count) {
    push_while(count, [lengths](Index at) { return lengths[at]; });
  }

  // The lists from `begin` to `end`, where list `i` starts at `offset(i)`. Returns whether the
  // offsets never decrease.
  template <class Offset>
  bool push_offsets(Offset offset, Index begin, Index end) {
    // Damaged offsets may be any numbers, so differences wrap around. They are the true lengths if
    // none is negative and their sum cannot wrap too.
    const auto minus = [](Index a, Index b) { return Index(uint64_t(a) - uint64_t(b)); };
    const auto is_sound = [&] { return longest_ >= 0 && double(longest_) * lists_ < 0x1p62; };
    for (; begin < end && accepts_evenly(minus(offset(begin + 1), offset(begin)));
         ++begin, ++lists_) {
      longest_ = minus(offset(begin + 1), offset(begin));
    }
    if (begin == end || !is_sound()) return is_sound();
    if (even_) store_offsets();
    Index *offsets = offsets_.reserve(end - begin), longest = longest_, signs = 0;
    const Index shift = minus(offset(begin), offsets_.back());
    for (Index i = begin; i < end; ++i) {
      const Index next = offset(i + 1), length = minus(next, offset(i));
      offsets[i - begin] = minus(next, shift);
      longest = std::max(longest, length);
      signs |= length;
    }
    offsets_.commit(end - begin);
    longest_ = longest;
    lists_ += end - begin;
    return signs >= 0 && is_sound();
  }

  void push(Index length, Index times) {
    if (times > 0 && accepts_evenly(length)) {
      longest_ = length;
      lists_ += times;
    } else {
      require_memory(multiply(times, sizeof(Index)));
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

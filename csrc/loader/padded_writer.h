// Gives out the places of a tensor's values in their order, and pads around them.
#pragma once

#include "core/placement.h"

namespace folded {

// Runs are those of `Placement`. `runs` places the runs themselves, so that nothing is stored for
// each run, which would be more than the values where runs are short.
template <class T>
class PaddedWriter {
 public:
  // `offsets` are those of the leaves in the runs, which are `width` leaves wide.
  PaddedWriter(const Tensor& out, const Placement& runs, const Offsets& offsets, Index width,
               Index per_leaf, bool left, T pad)
      : out_(out.as<T>()),
        end_(out_ + product(out.shape)),
        padded_(offsets.back() * per_leaf == end_ - out_ ? end_ : out_),
        slots_(runs),
        offsets_(offsets.data()),
        width_(width),
        per_leaf_(per_leaf),
        left_(left),
        pad_(pad) {}

  Index width() const { return width_; }
  Index values_per_run() const { return width_ * per_leaf_; }
  const T* end() const { return end_; }
  T pad() const { return pad_; }
  bool left() const { return left_; }
  // Where a run starts, with its padding. The runs of one parent follow each other.
  T* slot(Index run) { return out_ + slots_.seek(run) * width_ * per_leaf_; }

  // Pads up to `to`, for a caller that then writes `count` values there.
  __attribute__((always_inline)) void claim(T* to, Index count) {
    if (__builtin_expect(to + count > padded_, false)) pad_ahead(to, count);
  }

  // The same, but it pads nothing twice, which suits a caller that writes padding itself.
  __attribute__((always_inline)) void claim_exactly(T* to, Index count) {
    if (to > padded_) pad_up_to(to);
    padded_ = std::max(padded_, to + count);
  }

  // Calls `write(to, count)` for the values from `value` to `end`, and stops if that fails. `write`
  // must claim the places.
  template <class Write>
  __attribute__((always_inline)) bool each_stretch(Index value, Index end, Write&& write) {
    while (value < end) {
      while (offsets_[run_ + 1] * per_leaf_ <= value) ++run_;
      const Index begin = offsets_[run_] * per_leaf_, stop = offsets_[run_ + 1] * per_leaf_;
      const Index count = std::min(stop, end) - value;
      T* const to = slot(run_) + (left_ ? width_ * per_leaf_ - (stop - value) : value - begin);
      if (!write(to, count)) return false;
      value += count;
    }
    return true;
  }

  void finish() { pad_up_to(end_); }

 private:
  // Short runs overwrite a block of padding while it is in the cache, so no gap needs a branch.
  __attribute__((noinline)) void pad_ahead(T* to, Index count) {
    constexpr Index kBlock = 4096 / sizeof(T);
    pad_up_to(count >= kBlock ? to : to + std::min(end_ - to, 2 * kBlock));
    padded_ = std::max(padded_, to + count);
  }

  __attribute__((noinline)) void pad_up_to(T* stop) {
    if (stop <= padded_) return;
    if (constexpr char kZero[sizeof(T)] = {}; std::memcmp(&pad_, kZero, sizeof(T)) == 0) {
      std::memset(static_cast<void*>(padded_), 0, (stop - padded_) * sizeof(T));
    } else {
      std::fill(padded_, stop, T(pad_));
    }
    padded_ = stop;
  }

  T *const out_, *const end_, *padded_;
  Placement::Cursor slots_;
  const Index* const offsets_;
  const Index width_, per_leaf_;
  const bool left_;
  const T pad_;
  Index run_ = 0;
};

}  // namespace folded

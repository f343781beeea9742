// Passes over the columns of one row of a folded tensor, whose leaves are adjacent.
//
// A formula is written once, for `kLanes` columns side by side. Its terms take the offset of a
// value and the number of its column. With a single column, the passes vectorise along the leaves.
#pragma once

#include "kernels/rows.h"

namespace folded {

template <class Value, Index kCount, class Stride>
struct Columns {
  static constexpr Index kLanes = kCount;
  static constexpr bool kSingle = std::is_same_v<Stride, Fixed<1>>;

  Index leaves;
  Stride stride;

  template <class Visit>
  void each(Visit visit) const {
    if constexpr (kSingle) {
      FOLDED_LANES(at, leaves) visit(at, 0);
    } else {
      for (Index r = 0; r < leaves; ++r) FOLDED_LANES(i, kLanes) visit(r * stride + i, i);
    }
  }

  // Finds the largest term of each column, and passes over NaN.
  template <class Term>
  void largest(Value (&best)[kLanes], Term term) const {
    FOLDED_LANES(i, kLanes) best[i] = std::numeric_limits<Value>::lowest();
    if constexpr (kSingle) {
      Value found = best[0];
#pragma omp simd reduction(max : found)
      for (Index at = 0; at < leaves; ++at) {
        const Value value = term(at, 0);
        found = value > found ? value : found;
      }
      best[0] = found;
    } else {
      each([&](Index at, Index i) {
        const Value value = term(at, i);
        best[i] = value > best[i] ? value : best[i];
      });
    }
  }

  // Long rows add up in blocks, which keeps float32 accurate.
  template <class Term>
  void sum(Value (&sums)[kLanes], Term term) const {
    constexpr Index kBlock = kSingle ? 1024 : 256;
    sum_block(sums, 0, std::min(leaves, kBlock), term);
    if (leaves <= kBlock) return;
    double totals[kLanes];
    FOLDED_LANES(i, kLanes) totals[i] = sums[i];
    for (Index first = kBlock; first < leaves; first += kBlock) {
      sum_block(sums, first, std::min(leaves, first + kBlock), term);
      FOLDED_LANES(i, kLanes) totals[i] += sums[i];
    }
    FOLDED_LANES(i, kLanes) sums[i] = totals[i];
  }

 private:
  template <class Term>
  void sum_block(Value (&sums)[kLanes], Index first, Index last, Term term) const {
    if constexpr (kSingle) {
      Value total = 0;
#pragma omp simd reduction(+ : total)
      for (Index at = first; at < last; ++at) total += term(at, 0);
      sums[0] = total;
    } else {
      FOLDED_LANES(i, kLanes) sums[i] = 0;
      for (Index r = first; r < last; ++r)
        FOLDED_LANES(i, kLanes) sums[i] += term(r * stride + i, i);
    }
  }
};

// A single column of at most `kShortRow` leaves, as one vector whatever its length. The passes
// read and write that many values, so those must exist, and the excess must be written again.
constexpr Index kShortRow = 8;

template <class Value>
struct ShortColumn {
  static constexpr Index kLanes = 1;
  static constexpr Index stride = 1;

  Index leaves;

  template <class Visit>
  void each(Visit visit) const {
    FOLDED_LANES(at, kShortRow) visit(at, 0);
  }

  template <class Term>
  void largest(Value (&best)[1], Term term) const {
    const auto larger = [](Value a, Value b) { return b > a ? b : a; };
    constexpr Value kLowest = std::numeric_limits<Value>::lowest();
    best[0] = fold(kLowest, [&](Index at, Index) { return larger(kLowest, term(at, 0)); }, larger);
  }

  template <class Term>
  void sum(Value (&sums)[1], Term term) const {
    sums[0] = fold(Value{0}, term, [](Value a, Value b) { return Value(a + b); });
  }

 private:
  template <class Term, class Join>
  Value fold(Value nothing, Term term, Join join) const {
    Value v[kShortRow];
    const int count = leaves;
    _Pragma("omp simd simdlen(8)") for (int at = 0; at < kShortRow; ++at) {
      const Value value = term(at, 0);
      v[at] = at < count ? value : nothing;
    }
    return join(join(join(v[0], v[4]), join(v[2], v[6])), join(join(v[1], v[5]), join(v[3], v[7])));
  }
};

}  // namespace folded

// Sequences in groups of similar length, so that a model sees little padding in few calls.
#pragma once

#include "core/picks.h"

namespace folded {

// A group is a matrix with one row per sequence, padded on the right. The groups lie one after the
// other in one buffer of cells.
class Groups {
 public:
  // The groups with the fewest cells, where each group counts as `call_cost` more cells. If `calls`
  // is not 0, there are exactly that many. Without `pad`, a group has one length.
  //
  // A sequence of length 0 gets no row. Where rows are too few for the groups, spare ones repeat
  // the shortest sequence, or hold one filler if there is none.
  Groups(const Index* lengths, Index count, Index call_cost, Index calls, bool pad);

  // The sequences of these methods are the items of `dim`, with the leaves inside them. Their
  // lengths need not be the planned ones.

  // (rows, width) for each group.
  std::vector<std::pair<Index, Index>> shapes(const Structure& structure, int dim) const;
  // The cells. The second source has `fillers` leaves, which pad the rows.
  Picks cut(const Structure& structure, int dim) const;
  // True at each cell that is not padding.
  Tensor mask(const Structure& structure, int dim) const;
  // The leaves, from one source for each group. If some are in no row, one more source has
  // `fillers` leaves for them.
  Picks merge(Structure::Pointer structure, int dim) const;

  static Index fillers(const Structure& structure, int dim) {
    return std::max<Index>(structure.width(dim, structure.depth() - 1), 1);
  }
  bool leaves_some_out(const Structure& structure, int dim) const;

 private:
  static constexpr Index kNoSequence = -1;

  SharedOffsets offsets_of(const Structure& structure, int dim) const;
  template <class Visit>
  Index each_row(const Structure& structure, int dim, Visit&& visit) const;

  Index sequences_;
  // The sequence of each row, longest first. The spare rows come after the `used_` ones.
  std::vector<Index> rows_;
  Index used_;
  // The first row of each group, and the end of the rows.
  std::vector<Index> bounds_;
};

}  // namespace folded

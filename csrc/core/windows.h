// Cutting long sequences into overlapping windows, and finding each leaf in them again.
#pragma once

#include "core/picks.h"

namespace folded {

struct Windows {
  // The leaves of each window. The sources are the old leaves, then the prefixes and then the
  // suffixes; these two only if they have leaves.
  Picks cut;
  // Each old leaf, from the window where it is furthest from the nearer edge.
  Picks merge;
  // How many windows each sequence has.
  Array<Index> counts;
};

// Each item of `dim` is a sequence. `prefixes` and `suffixes` are the offsets of one list of leaves
// for each sequence, or of one list for all. A `step` of 0 stands for three quarters of the room
// that a window has beside them.
Windows cut_windows(Structure::Pointer old, int dim, Index size, Index step,
                    const Offsets& prefixes, const Offsets& suffixes);

}  // namespace folded

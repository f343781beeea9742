// Plans for other devices, in the form that torch's `embedding_bag` and `index_select` take.
#pragma once

#include "core/picks.h"
#include "core/ranges.h"

namespace folded {

// Each cell of a target is the sum of a bag of cells of a source. Padding has an empty bag.
// A member is one cell in one bag.
class Bags {
 public:
  static Bags of_move(const Placement& source, const Placement& target);
  static Bags of_ranges(const Ranges& ranges, const Placement& source, const Placement& target);
  // The cells of the sources count on from one to the next.
  static Bags of_picks(const Picks& picks, const std::vector<Placement>& sources,
                       const Placement& target);

  // The bags of the derivative, which goes from the target to the source.
  Bags transposed() const;

  Index count() const { return offsets_.size() - 1; }
  Index members() const { return offsets_.back(); }
  // The most members in one bag.
  Index longest() const { return longest_; }
  Index empty_bags() const { return empty_bags_; }

  // One of these arrays, in int32 if that holds every number of the plan:
  //   "index"    the source cell of each member, bag after bag
  //   "offsets"  where each bag starts among the members, and their end
  //   "owners"   the bag of each member
  //   "order"    the number that each member had before the bags were transposed
  //   "firsts"   the first source cell of each bag, or 0 if it has none
  //   "empties"  the bags that have no member, always in int64
  Tensor array(const std::string& name) const;

 private:
  Bags(Index sources, Tensor index, Offsets offsets, Offsets order = {});
  template <class Size>
  static Bags in_cells(Index sources, Tensor index, const Placement& target, Size&& size_of);
  template <class T>
  Tensor array_of(const std::string& name) const;

  Index sources_, longest_ = 0, empty_bags_ = 0;
  Tensor index_;
  Offsets offsets_, order_;
};

}  // namespace folded

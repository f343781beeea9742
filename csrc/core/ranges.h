// Half-open ranges of leaves: what pooling reduces.
#pragma once

#include "core/placement.h"

namespace folded {

// Valid by construction: 0 <= begin <= end <= leaves.
class Ranges {
 public:
  // The leaves inside each item of `dim`.
  static Ranges of_items(const Structure& structure, int dim);

  // `bounds` is (span, 2), in items of `over`, counted from the start of an item of `parent`.
  // The spans are the leaves of `spans`, whose dim `spans_parent` is that same parent.
  static Ranges of_spans(const Structure& structure, int parent, int over, const View& bounds,
                         const Structure& spans, int spans_parent, const std::string& name);

  // `begins` and `ends` are (dim, range): each coordinate counts inside the one before it.
  static Ranges of_coordinates(const Structure& structure, const std::vector<int>& dims,
                               const View& begins, const View& ends);

  // Only the first, or the last, leaf of each range.
  Ranges edges(bool last) const;

  // One range for each member, which holds that leaf alone.
  Ranges singles() const;

  // The same ranges over their members, which they partition.
  Ranges packed() const { return {members(), total_}; }

  Index count() const { return count_; }
  Index leaves() const { return leaves_; }
  const Index* begins() const { return begins_->data(); }
  const Index* ends() const { return ends_ ? ends_->data() : begins() + 1; }
  // Whether the ranges follow each other and cover each leaf once.
  bool is_partition() const { return !ends_; }
  // A member is a leaf of a range. These are the offsets of the members among the ranges.
  SharedOffsets members() const;
  // The sum of the lengths.
  Index total() const { return total_; }

  void require(const Placement& leaves) const;
  void require(const Placement& leaves, const Placement& results) const;

 private:
  Ranges(SharedOffsets offsets, Index leaves);
  Ranges(Offsets begins, Offsets ends, Index leaves);

  SharedOffsets begins_, ends_;
  Index count_, leaves_, total_;
};

// The position of each member, range after range.
Tensor member_positions(const Ranges& ranges, const Placement& placement);
// The range of each member.
Tensor member_owners(const Ranges& ranges);

}  // namespace folded

#include "core/ranges.h"

#include <numeric>

namespace folded {

using std::to_string;

namespace {

// The first leaf of an item of `dim`, or the end of the leaves for one past the last item.
class FirstLeaf {
 public:
  FirstLeaf(const Structure& structure, int dim) {
    for (++dim; dim < structure.depth(); ++dim) {
      levels_.push_back(structure.up_to(dim).offsets().data());
    }
  }
  Index operator()(Index item) const {
    for (const Index* offsets : levels_) item = offsets[item];
    return item;
  }

 private:
  std::vector<const Index*> levels_;
};

}  // namespace

Ranges::Ranges(SharedOffsets offsets, Index leaves)
    : begins_(std::move(offsets)), count_(begins_->size() - 1), leaves_(leaves), total_(leaves) {}

Ranges::Ranges(Offsets begins, Offsets ends, Index leaves)
    : count_(begins.size()), leaves_(leaves), total_(0) {
  for (Index i = 0; i < count_; ++i) {
    if (__builtin_add_overflow(total_, ends[i] - begins[i], &total_)) {
      throw TooLarge("the total length of the ranges does not fit in 64 bits");
    }
  }
  begins_ = std::make_shared<Offsets>(std::move(begins));
  ends_ = std::make_shared<Offsets>(std::move(ends));
}

Ranges Ranges::of_items(const Structure& structure, int dim) {
  return {structure.compose(dim, structure.depth() - 1), structure.count()};
}

Ranges Ranges::of_spans(const Structure& structure, int parent, int over, const View& bounds,
                        const Structure& spans, int spans_parent, const std::string& name) {
  bounds.require(dtype_of<Index>(), {spans.count(), 2});
  const SharedOffsets items = structure.compose(parent, over);
  const SharedOffsets groups = spans.compose(spans_parent, spans.depth() - 1);
  if (items->size() != groups->size()) {
    throw std::invalid_argument("the spans and the tensor have different numbers of parents");
  }
  const FirstLeaf first_leaf(structure, over);
  Offsets begins(spans.count()), ends(spans.count());
  for (Index group = 0; group + 1 < groups->size(); ++group) {
    const Index start = (*items)[group], length = (*items)[group + 1] - start;
    for (Index span = (*groups)[group]; span < (*groups)[group + 1]; ++span) {
      const Index begin = bounds.as<Index>()[2 * span], end = bounds.as<Index>()[2 * span + 1];
      if (begin < 0 || begin > end || end > length) {
        const std::string found =
            name + spans.path(span) + " is (" + to_string(begin) + ", " + to_string(end) + "), ";
        if (begin > end) throw std::invalid_argument(found + "which ends before it begins");
        throw std::invalid_argument(found + "but must lie within the " + to_string(length) +
                                    " items of " + (parent == kRoot ? "the batch" : "its parent"));
      }
      begins[span] = first_leaf(start + begin);
      ends[span] = first_leaf(start + end);
    }
  }
  return {std::move(begins), std::move(ends), structure.count()};
}

Ranges Ranges::of_coordinates(const Structure& structure, const std::vector<int>& dims,
                              const View& begins, const View& ends) {
  const Index depth = dims.size(), count = product(begins.features({depth}));
  if (depth == 0) throw std::invalid_argument("indice_dims is empty");
  begins.require(dtype_of<Index>(), {depth, count});
  ends.require(dtype_of<Index>(), {depth, count});
  std::vector<SharedOffsets> levels;
  for (Index k = 0; k < depth; ++k) {
    levels.push_back(structure.compose(k ? dims[k - 1] : kRoot, dims[k]));
  }

  const FirstLeaf first_leaf(structure, dims.back());
  // One dim after the other, which keeps each loop short.
  const auto locate = [&](const Index* places, const char* name) {
    Offsets items(count);
    std::fill_n(items.data(), count, 0);
    for (Index k = 0; k < depth; ++k, places += count) {
      const Index* offsets = levels[k]->data();
      for (Index range = 0; range < count; ++range) {
        const Index start = offsets[items[range]], length = offsets[items[range] + 1] - start;
        const Index place = places[range];
        // Only the last coordinate is a bound, which may point past the last item.
        if (place < 0 || place > length - (k + 1 < depth)) {
          throw std::out_of_range(name + ("[" + to_string(k) + "] is ") + to_string(place) +
                                  " for range " + to_string(range) + ", but dim " +
                                  to_string(dims[k]) + " has " + to_string(length) +
                                  " items there");
        }
        items[range] = start + place;
      }
    }
    return items;
  };
  const Index *from = begins.as<Index>(), *to = ends.as<Index>();
  Offsets first = locate(from, "begins"), last = locate(to, "ends");
  for (Index range = 0; range < count; ++range) {
    // The same item may end one parent and start the next, and then only the coordinates differ.
    Index ahead = 0;
    for (Index at = (depth - 1) * count + range; at >= 0; at -= count) {
      ahead = to[at] != from[at] ? to[at] - from[at] : ahead;
    }
    first[range] = first_leaf(first[range]), last[range] = first_leaf(last[range]);
    if (ahead < 0 || last[range] < first[range]) {
      throw std::invalid_argument("range " + to_string(range) + " ends before it begins");
    }
  }
  return {std::move(first), std::move(last), structure.count()};
}

Ranges Ranges::edges(bool last) const {
  Offsets from(count_), to(count_);
  for (Index i = 0; i < count_; ++i) {
    const Index length = ends()[i] > begins()[i];
    from[i] = last ? ends()[i] - length : begins()[i];
    to[i] = from[i] + length;
  }
  return {std::move(from), std::move(to), leaves_};
}

Ranges Ranges::singles() const {
  Offsets from(total_), to(total_);
  for (Index i = 0, member = 0; i < count_; ++i) {
    for (Index leaf = begins()[i]; leaf < ends()[i]; ++leaf, ++member) {
      from[member] = leaf, to[member] = leaf + 1;
    }
  }
  return {std::move(from), std::move(to), leaves_};
}

SharedOffsets Ranges::members() const {
  if (is_partition()) return begins_;
  auto offsets = std::make_shared<Offsets>(count_ + 1);
  (*offsets)[0] = 0;
  for (Index i = 0; i < count_; ++i) (*offsets)[i + 1] = (*offsets)[i] + (ends()[i] - begins()[i]);
  return offsets;
}

void Ranges::require(const Placement& leaves) const {
  if (leaves.leaves() != leaves_) throw std::invalid_argument("the ranges are of another layout");
}

void Ranges::require(const Placement& leaves, const Placement& results) const {
  require(leaves);
  if (results.leaves() != count_) throw std::invalid_argument("each range needs one result");
}

Tensor member_owners(const Ranges& ranges) {
  Tensor result(dtype_of<Index>(), {ranges.total()});
  Index *out = result.as<Index>(), *const limit = out + ranges.total();
  for (Index i = 0; i < ranges.count(); ++i) {
    // Four at a time, so that short ranges take the same branches; the next covers the excess.
    Index* const end = out + (ranges.ends()[i] - ranges.begins()[i]);
    for (; limit - out >= 4; out += 4) {
      std::fill_n(out, 4, i);
      if (end - out <= 4) break;
    }
    if (limit - out < 4) std::fill(out, end, i);
    out = end;
  }
  return result;
}

Tensor member_positions(const Ranges& ranges, const Placement& placement) {
  ranges.require(placement);
  Tensor result(dtype_of<Index>(), {ranges.total()});
  Index* out = result.as<Index>();
  Placement::Cursor cursor(placement);
  for (Index i = 0; i < ranges.count(); ++i) {
    cursor.each_stretch(ranges.begins()[i], ranges.ends()[i],
                        [&](Index position, Index, Index count) {
                          std::iota(out, out + count, position);
                          out += count;
                        });
  }
  return result;
}

}  // namespace folded

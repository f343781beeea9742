#include "core/bags.h"

#include <functional>
#include <numeric>

namespace folded {

Bags::Bags(Index sources, Tensor index, Offsets offsets, Offsets order)
    : sources_(sources),
      index_(std::move(index)),
      offsets_(std::move(offsets)),
      order_(std::move(order)) {
  const Index* bounds = offsets_.data();
  Index longest = 0, empty = 0;
  for (Index bag = 0, bags = count(); bag < bags; ++bag) {
    longest = std::max(longest, bounds[bag + 1] - bounds[bag]);
    empty += bounds[bag + 1] == bounds[bag];
  }
  longest_ = longest, empty_bags_ = empty;
}

// `size_of(leaf)` is the number of members that this leaf of the target has.
template <class Size>
Bags Bags::in_cells(Index sources, Tensor index, const Placement& target, Size&& size_of) {
  Offsets offsets(add(target.cells(), 1));
  Index *out = offsets.data(), cell = 0, total = 0;
  target.each_run(0, target.leaves(), [&](Index position, Index leaf, Index count) {
    if (count == 0) return;
    std::fill(out + cell, out + position, total);
    for (Index at = 0; at < count; ++at) out[position + at] = total, total += size_of(leaf + at);
    cell = position + count;
  });
  std::fill(out + cell, out + offsets.size(), total);
  return {sources, std::move(index), std::move(offsets)};
}

Bags Bags::of_move(const Placement& source, const Placement& target) {
  if (source.leaves() != target.leaves()) {
    throw std::invalid_argument("the two layouts have different numbers of leaves");
  }
  return in_cells(source.cells(), indexer(source), target, [](Index) { return 1; });
}

Bags Bags::of_ranges(const Ranges& ranges, const Placement& source, const Placement& target) {
  ranges.require(source, target);
  const Index *begins = ranges.begins(), *ends = ranges.ends();
  return in_cells(source.cells(), member_positions(ranges, source), target,
                  [=](Index range) { return ends[range] - begins[range]; });
}

Bags Bags::of_picks(const Picks& picks, const std::vector<Placement>& sources,
                    const Placement& target) {
  if (picks.count() != target.leaves()) throw std::invalid_argument("each pick needs one leaf");
  Index cells = 0;
  for (const Placement& source : sources) cells = add(cells, source.cells());
  return in_cells(cells, picked_positions(picks, sources), target, [](Index) { return 1; });
}

Bags Bags::transposed() const {
  const Index *cells = index_.as<Index>(), *bounds = offsets_.data(), total = members();
  Offsets offsets(add(sources_, 1)), order(total);
  if (std::adjacent_find(cells, cells + total, std::greater_equal<Index>()) == cells + total) {
    // Each cell is in one bag at most, and the members keep their order.
    Index cell = 0;
    for (Index member = 0; member < total; ++member) {
      while (cell <= cells[member]) offsets[cell++] = member;
    }
    std::fill(offsets.data() + cell, offsets.data() + offsets.size(), total);
    std::iota(order.data(), order.data() + total, Index{0});
    return {count(), array_of<Index>("owners"), std::move(offsets), std::move(order)};
  }
  // A counting sort. While it fills the bags, each start moves on to become the next one's.
  Index* next = offsets.data() + 1;
  std::fill_n(offsets.data(), offsets.size(), 0);
  for (Index member = 0; member < total; ++member) ++next[cells[member]];
  std::exclusive_scan(next, next + sources_, next, Index{0});
  Tensor index(dtype_of<Index>(), {total});
  for (Index bag = 0, member = 0; member < total; ++bag) {
    for (; member < bounds[bag + 1]; ++member) {
      const Index place = next[cells[member]]++;
      index.as<Index>()[place] = bag, order[place] = member;
    }
  }
  return {count(), std::move(index), std::move(offsets), std::move(order)};
}

template <class T>
Tensor Bags::array_of(const std::string& name) const {
  const Index *cells = index_.as<Index>(), *bounds = offsets_.data(), bags = count();
  const auto copy = [](const Index* values, Index size) {
    Tensor result(dtype_of<T>(), {size});
    std::copy_n(values, size, result.as<T>());
    return result;
  };
  if (name == "index") return copy(cells, members());
  if (name == "offsets") return copy(bounds, bags + 1);
  if (name == "order") return copy(order_.data(), order_.size());

  Tensor result(dtype_of<T>(), {name == "owners" ? members() : bags});
  T* out = result.as<T>();
  if (name == "owners") {
    for (Index bag = 0; bag < bags; ++bag) std::fill(out + bounds[bag], out + bounds[bag + 1], bag);
  } else if (name == "firsts") {
    for (Index bag = 0; bag < bags; ++bag) {
      out[bag] = bounds[bag] < bounds[bag + 1] ? cells[bounds[bag]] : 0;
    }
  } else {
    throw std::invalid_argument("a plan has no array " + name);
  }
  return result;
}

Tensor Bags::array(const std::string& name) const {
  if (name == "empties") {
    Tensor result(dtype_of<Index>(), {empty_bags_});
    for (Index bag = 0, found = 0; found < empty_bags_; ++bag) {
      result.as<Index>()[found] = bag;
      found += offsets_[bag] == offsets_[bag + 1];
    }
    return result;
  }
  const bool is_small = std::max({sources_, count(), members()}) < INT32_MAX;
  return is_small ? array_of<int32_t>(name) : array_of<Index>(name);
}

}  // namespace folded

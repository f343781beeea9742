#include "core/groups.h"

#include <queue>

#include "core/picks_builder.h"

namespace folded {
namespace {

using std::to_string;
using std::vector;

// Rows of equal length, which never gain from being in different groups.
struct Classes {
  // The first row of each class, and the end of the rows.
  vector<Index> starts;
  vector<Index> lengths;

  Index count() const { return lengths.size(); }
  // The cells of one group of the classes from `first` up to `end`.
  double cells(Index first, Index end) const {
    return double(lengths[first]) * (starts[end] - starts[first]);
  }
};

// There are at most the square root of twice the leaves of classes, so this is linear in the
// leaves.
vector<Index> cheapest_bounds(const Classes& classes, Index call_cost) {
  const Index count = classes.count();
  // For the classes from each one on: their least cost, and where their first group ends.
  vector<double> costs(count + 1, 0);
  vector<Index> ends(count);
  for (Index first = count - 1; first >= 0; --first) {
    costs[first] = std::numeric_limits<double>::infinity();
    for (Index end = count; end > first; --end) {
      const double cost = call_cost + classes.cells(first, end) + costs[end];
      if (cost < costs[first]) costs[first] = cost, ends[first] = end;
    }
  }
  vector<Index> bounds = {0};
  for (Index at = 0; at < count; at = ends[at]) bounds.push_back(classes.starts[ends[at]]);
  return bounds;
}

// The same for exactly `calls` groups, which are fewer than the classes.
vector<Index> cheapest_bounds_for(const Classes& classes, Index calls) {
  const Index count = classes.count();
  vector<double> costs(count + 1, std::numeric_limits<double>::infinity()), next(count + 1);
  costs[count] = 0;
  vector<vector<Index>> ends(calls, vector<Index>(count));
  for (Index groups = 1; groups <= calls; ++groups, costs.swap(next)) {
    vector<Index>& own = ends[calls - groups];
    std::fill(next.begin(), next.end(), std::numeric_limits<double>::infinity());
    // A later group never ends earlier, so the middle one narrows the search on both sides.
    const auto solve = [&](auto& again, Index low, Index high, Index least, Index most) -> void {
      if (low > high) return;
      const Index first = (low + high) / 2;
      for (Index end = std::max(least, first + 1); end <= most; ++end) {
        const double cost = classes.cells(first, end) + costs[end];
        if (cost < next[first]) next[first] = cost, own[first] = end;
      }
      again(again, low, first - 1, least, own[first]);
      again(again, first + 1, high, own[first], most);
    };
    solve(solve, 0, count - groups, 1, count - groups + 1);
  }
  vector<Index> bounds = {0};
  Index at = 0;
  for (const vector<Index>& own : ends) bounds.push_back(classes.starts[at = own[at]]);
  return bounds;
}

// Halves the largest group until there are `calls` groups, or each has one row.
void split_up_to(vector<Index>& bounds, Index calls) {
  std::priority_queue<std::pair<Index, Index>> groups;
  for (size_t at = 1; at < bounds.size(); ++at) {
    groups.emplace(bounds[at] - bounds[at - 1], bounds[at - 1]);
  }
  while (Index(groups.size()) < calls && !groups.empty() && groups.top().first > 1) {
    const auto [rows, first] = groups.top();
    groups.pop();
    groups.emplace(rows / 2, first);
    groups.emplace(rows - rows / 2, first + rows / 2);
    bounds.push_back(first + rows / 2);
  }
  std::sort(bounds.begin(), bounds.end());
}

}  // namespace

Groups::Groups(const Index* lengths, Index count, Index call_cost, Index calls, bool pad)
    : sequences_(count) {
  require_memory(multiply(calls, 64));
  for (Index at = 0; at < count; ++at) {
    if (lengths[at] > 0) rows_.push_back(at);
  }
  std::stable_sort(rows_.begin(), rows_.end(),
                   [lengths](Index a, Index b) { return lengths[a] > lengths[b]; });
  used_ = rows_.size();
  Classes classes;
  for (Index row = 0; row < used_; ++row) {
    if (row && lengths[rows_[row]] == classes.lengths.back()) continue;
    classes.starts.push_back(row);
    classes.lengths.push_back(lengths[rows_[row]]);
  }
  classes.starts.push_back(used_);

  if (!pad && calls && calls < classes.count()) {
    throw std::invalid_argument("pad=False needs one call for each of the " +
                                to_string(classes.count()) +
                                " lengths of these sequences, but groups is " + to_string(calls));
  }
  bounds_ = !pad || calls >= classes.count() ? classes.starts
            : calls                          ? cheapest_bounds_for(classes, calls)
                                             : cheapest_bounds(classes, call_cost);
  split_up_to(bounds_, calls);
  while (Index(bounds_.size()) <= std::max<Index>(calls, 1)) {
    rows_.push_back(used_ ? rows_[used_ - 1] : kNoSequence);
    bounds_.push_back(rows_.size());
  }
}

SharedOffsets Groups::offsets_of(const Structure& structure, int dim) const {
  SharedOffsets offsets = structure.compose(dim, structure.depth() - 1);
  if (offsets->size() - 1 != sequences_) {
    throw std::invalid_argument("the groups are of other sequences");
  }
  return offsets;
}

vector<std::pair<Index, Index>> Groups::shapes(const Structure& structure, int dim) const {
  const SharedOffsets offsets = offsets_of(structure, dim);
  vector<std::pair<Index, Index>> shapes;
  for (size_t group = 0; group + 1 < bounds_.size(); ++group) {
    Index width = 1;
    for (Index row = bounds_[group]; used_ && row < bounds_[group + 1]; ++row) {
      width = std::max(width, (*offsets)[rows_[row] + 1] - (*offsets)[rows_[row]]);
    }
    shapes.emplace_back(bounds_[group + 1] - bounds_[group], width);
  }
  return shapes;
}

// Calls `visit(group, row, first leaf, length, width)`, and returns the number of cells.
template <class Visit>
Index Groups::each_row(const Structure& structure, int dim, Visit&& visit) const {
  const SharedOffsets offsets = offsets_of(structure, dim);
  Index group = 0, cells = 0;
  for (const auto& [rows, width] : shapes(structure, dim)) {
    cells = add(cells, multiply(rows, width));
    for (Index row = bounds_[group]; row < bounds_[group + 1]; ++row) {
      const Index begin = used_ ? (*offsets)[rows_[row]] : 0;
      visit(group, row, begin, used_ ? (*offsets)[rows_[row] + 1] - begin : 0, width);
    }
    ++group;
  }
  return cells;
}

Picks Groups::cut(const Structure& structure, int dim) const {
  Picks::Builder picks({structure.count(), fillers(structure, dim)}, 2 * rows_.size());
  const Index cells =
      each_row(structure, dim, [&](Index, Index, Index begin, Index length, Index width) {
        picks.add(begin, length);
        picks.add(0, width - length, 1);
      });
  return picks.finish(Structure::extend(nullptr, &cells, 1));
}

Tensor Groups::mask(const Structure& structure, int dim) const {
  Tensor result(dtype_of<Bool>(), {each_row(structure, dim, [](auto...) {})});
  char* out = result.data;
  each_row(structure, dim, [&](Index, Index, Index, Index length, Index width) {
    const Index shown = std::max<Index>(length, 1);
    out = std::fill_n(std::fill_n(out, shown, 1), width - shown, 0);
  });
  return result;
}

bool Groups::leaves_some_out(const Structure& structure, int dim) const {
  Index leaves = 0;
  each_row(structure, dim, [&](Index, Index row, Index, Index length, Index) {
    leaves += row < used_ ? length : 0;
  });
  return leaves < structure.count();
}

Picks Groups::merge(Structure::Pointer structure, int dim) const {
  const SharedOffsets offsets = offsets_of(*structure, dim);
  vector<Index> sizes(bounds_.size() - 1);
  // For each sequence: its source, and its first cell there.
  vector<std::pair<Index, Index>> places(sequences_, {sizes.size(), 0});
  each_row(*structure, dim, [&](Index group, Index row, Index, Index, Index width) {
    if (row < used_) places[rows_[row]] = {group, sizes[group]};
    sizes[group] += width;
  });
  if (leaves_some_out(*structure, dim)) sizes.push_back(fillers(*structure, dim));
  Picks::Builder picks(std::move(sizes), sequences_);
  for (Index at = 0; at < sequences_; ++at) {
    picks.add(places[at].second, (*offsets)[at + 1] - (*offsets)[at], places[at].first);
  }
  return picks.finish(std::move(structure));
}

}  // namespace folded

#include "core/windows.h"

#include "core/picks_builder.h"

namespace folded {
namespace {

using std::invalid_argument;
using std::to_string;

// The prefixes or the suffixes.
struct Extras {
  const Offsets& offsets;

  bool is_shared() const { return offsets.size() == 2; }
  Index begin(Index item) const { return is_shared() ? 0 : offsets[item]; }
  Index length(Index item) const {
    return is_shared() ? offsets[1] : offsets[item + 1] - offsets[item];
  }
};

}  // namespace

Windows cut_windows(Structure::Pointer old, int dim, Index size, Index step,
                    const Offsets& prefixes, const Offsets& suffixes) {
  const SharedOffsets shared = old->compose(dim, old->depth() - 1);
  const Index *offsets = shared->data(), items = shared->size() - 1;
  const Extras prefix{prefixes}, suffix{suffixes};
  std::vector<Index> sizes = {old->count()};
  for (const Extras& extras : {prefix, suffix}) {
    if (!extras.is_shared() && extras.offsets.size() != shared->size()) {
      throw invalid_argument("a prefix or a suffix is not one for each sequence");
    }
    if (extras.offsets.back()) sizes.push_back(extras.offsets.back());
  }
  if (size < 1 || step < 0) throw invalid_argument("the size or the step is out of range");
  const auto room_of = [&](Index item) {
    return size - add(prefix.length(item), suffix.length(item));
  };
  const auto step_of = [&](Index room) { return step ? step : room - room / 4; };

  Array<Index> counts(items);
  Index count = 0;
  for (Index item = 0; item < items; ++item) {
    const Index room = room_of(item), length = offsets[item + 1] - offsets[item];
    const bool is_shared = prefix.is_shared() && suffix.is_shared();
    const auto where = [&] { return is_shared ? "" : " in x" + old->up_to(dim).path(item); };
    if (room < 1) {
      throw invalid_argument("a window of size " + to_string(size) + " has no room beside its " +
                             to_string(size - room) + " leaves of prefix and suffix" + where());
    }
    if (step > room && (is_shared || length > room)) {
      throw invalid_argument("step must be from 1 to " + to_string(room) +
                             ", the leaves that a window has room for" + where() +
                             ", so that none is skipped; it is " + to_string(step));
    }
    counts[item] = length > room ? (length - room - 1) / step_of(room) + 2 : 1;
    count = add(count, counts[item]);
  }

  Array<Index> widths(count);
  const Index last_source = sizes.size() - 1;
  Picks::Builder cut(std::move(sizes), multiply(count, last_source + 1)), merge({}, count);
  Index window = 0, written = 0;
  for (Index item = 0; item < items; ++item) {
    const Index room = room_of(item), stride = step_of(room);
    // Of two windows that share a leaf, the later one has more context beyond the middle of what
    // they share.
    const Index handover = (room - stride + 1) / 2;
    for (Index begin = offsets[item], skipped = 0;; begin += stride, skipped = handover) {
      const Index left = offsets[item + 1] - begin, length = std::min(left, room);
      cut.add(prefix.begin(item), prefix.length(item), 1);
      cut.add(begin, length);
      cut.add(suffix.begin(item), suffix.length(item), last_source);
      widths[window] = length + (size - room);
      const Index start = std::exchange(written, add(written, widths[window++]));
      merge.add(start + prefix.length(item) + skipped,
                (left > room ? stride + handover : left) - skipped);
      if (left <= room) break;
    }
  }
  merge.set_sizes({written});
  return {cut.finish(with_lengths(Structure::extend(nullptr, &count, 1), widths)),
          merge.finish(std::move(old)), std::move(counts)};
}

}  // namespace folded

#include "core/bins.h"

#include <numeric>
#include <random>
#include <stdexcept>

namespace folded {
namespace {

// Not `std::shuffle`, whose result differs between standard libraries.
void shuffle_entries(Array<uint64_t>& entries, std::mt19937_64& random) {
  // Drawing places ahead lets their memory be fetched meanwhile.
  constexpr Index kAhead = 32;
  Index places[kAhead];
  for (Index first = 0; first < entries.size(); first += kAhead) {
    const Index count = std::min(kAhead, entries.size() - first);
    for (Index at = 0; at < count; ++at) {
      places[at] = __uint128_t{random()} * (first + at + 1) >> 64;
      __builtin_prefetch(&entries[places[at]]);
    }
    for (Index at = 0; at < count; ++at) std::swap(entries[first + at], entries[places[at]]);
  }
}

// A number for each positive length. `std::unordered_map` would take most of the time.
class LengthTable {
 public:
  explicit LengthTable(Index most_lengths) {
    while (most_lengths >> (bits_ - 1)) ++bits_;
    slots_.resize(size_t{1} << bits_);
  }

  Index& operator[](Index length) {
    size_t at = length * 0x9E3779B97F4A7C15 >> (64 - bits_);
    while (slots_[at].first != length && slots_[at].first) at = (at + 1) & (slots_.size() - 1);
    slots_[at].first = length;
    return slots_[at].second;
  }

 private:
  int bits_ = 1;
  std::vector<std::pair<Index, Index>> slots_;
};

}  // namespace

// Fills one batch after the other. To close a gap it only reserves a place for a class; the next
// sample of that class then takes the place. So the samples are read once, in order.
class Bins::Filler {
 public:
  // Without `samples` it only counts.
  Filler(const Bins& bins, Index* samples)
      : bins_(bins),
        samples_(samples),
        left_(bins.counts_),
        below_(left_.size()),
        reserved_(left_.size(), kNone),
        room_(bins.budget_) {
    std::iota(below_.begin(), below_.end(), Index{0});
    bounds_.push_back(0);
  }

  // Gives the sample a reserved place, if its class has one.
  bool take_reserved(Index sample, Index kind) {
    if (reserved_[kind] == kNone) return false;
    reserved_[kind] = std::exchange(samples_[reserved_[kind]], sample);
    return true;
  }

  void add(Index sample, Index kind) {
    use(kind);
    // Short samples are few, and would run out if each batch needed one for its last gap.
    const Index gap = room_ - bins_.lengths_[kind];
    if (placed_ > bounds_.back() && ((gap != 0 && gap < bins_.short_) || is_crowded())) close();
    room_ -= bins_.lengths_[kind];
    samples_[placed_++] = sample;
  }

  // Reserves places for all the samples that are left.
  const std::vector<Index>& finish() {
    while (bounds_.back() < bins_.entries_.size()) close();
    return bounds_;
  }

 private:
  static constexpr Index kNone = -1;

  bool is_crowded() const { return placed_ - bounds_.back() == bins_.most_samples_; }

  void use(Index kind) {
    if (--left_[kind] == 0) below_[kind] = kind - 1;
  }

  // The class of the longest sample that is left and fits, or 0.
  Index longest_that_fits() {
    const std::vector<Index>& lengths = bins_.lengths_;
    // A binary search without branches, which the processor could not predict.
    Index kind = 0;
    for (Index size = lengths.size(); size > 1; size -= size / 2) {
      kind += lengths[kind + size / 2] <= room_ ? size / 2 : 0;
    }
    while (below_[kind] != kind) kind = below_[kind] = below_[below_[kind]];
    return kind;
  }

  void close() {
    for (Index kind; !is_crowded() && (kind = longest_that_fits());) {
      do {
        use(kind);
        room_ -= bins_.lengths_[kind];
        // The reserved places of a class are a linked list.
        if (samples_) samples_[placed_] = std::exchange(reserved_[kind], placed_);
        ++placed_;
      } while (left_[kind] && bins_.lengths_[kind] <= room_ && !is_crowded());
    }
    bounds_.push_back(placed_);
    room_ = bins_.budget_;
  }

  const Bins& bins_;
  Index* samples_;
  // For each class: its samples without a place; itself if there are any, else a shorter class;
  // and its last reserved place.
  std::vector<Index> left_, below_, reserved_;
  std::vector<Index> bounds_;
  Index room_, placed_ = 0;
};

Bins::Bins(const Index* lengths, Index count, Index budget, Index most_samples)
    : budget_(budget), most_samples_(most_samples), lengths_{0}, counts_{0}, entries_(count) {
  if (most_samples < 1) throw std::invalid_argument("a batch needs room for a sample");
  Index longest = 0;
  for (Index at = 0; at < count; ++at) {
    if (lengths[at] < 1 || lengths[at] > budget)
      throw std::invalid_argument("a length is out of range");
    longest = std::max(longest, lengths[at]);
  }
  LengthTable classes(std::min(count, longest));
  for (Index at = 0; at < count; ++at) {
    if (classes[lengths[at]]++ == 0) lengths_.push_back(lengths[at]);
  }
  std::sort(lengths_.begin(), lengths_.end());
  for (Index kind = 1, shorter = 0; kind < Index(lengths_.size()); shorter += counts_[kind++]) {
    counts_.push_back(std::exchange(classes[lengths_[kind]], kind));
    if (shorter <= count / 4) short_ = lengths_[kind];
  }
  while (lengths_.size() >> class_bits_) ++class_bits_;
  multiply(count, Index{1} << class_bits_);
  for (Index at = 0; at < count; ++at) entries_[at] = at << class_bits_ | classes[lengths[at]];
  fewest_ = Filler(*this, nullptr).finish().size() - 1;
}

Bins::Epoch Bins::fill(Index batches, bool shuffle, uint64_t seed) const {
  if (batches < fewest_) throw std::invalid_argument("the samples need more batches");
  const Index count = entries_.size();
  Array<Entry> entries(count);
  std::copy_n(entries_.data(), count, entries.data());
  std::mt19937_64 random(seed);
  if (shuffle) shuffle_entries(entries, random);

  Array<Index> samples(count);
  const Entry class_mask = (Entry{1} << class_bits_) - 1;
  // With no sample placed at random there are `fewest` batches, so this ends.
  for (Index at_random = shuffle ? count : 0;; at_random = at_random * 2 / 3) {
    Filler filler(*this, samples.data());
    Index at = 0;
    for (; at < at_random; ++at) {
      const Index sample = entries[at] >> class_bits_, kind = entries[at] & class_mask;
      if (!filler.take_reserved(sample, kind)) filler.add(sample, kind);
    }
    const std::vector<Index>& found = filler.finish();
    if (Index(found.size()) - 1 > batches) continue;
    for (; at < count; ++at) {
      filler.take_reserved(entries[at] >> class_bits_, entries[at] & class_mask);
    }
    Array<Index> bounds(found.size());
    std::copy(found.begin(), found.end(), bounds.data());
    return {std::move(samples), std::move(bounds)};
  }
}

}  // namespace folded

// What one field collects while it is read: flat values, and the lengths at each depth.
#pragma once

#include <optional>

#include "core/tensor.h"
#include "loader/convert.h"
#include "loader/level.h"

namespace folded {

// Something wrong with the data. Each list that it passes on its way out adds to the path.
struct Fault {
  std::string text;
  std::string path = "";

  void inside(Index place) { path.insert(0, "[" + std::to_string(place) + "]"); }
};

template <class Visit>
void at_place(Index place, Visit&& visit) {
  try {
    visit();
  } catch (Fault& fault) {
    fault.inside(place);
    throw;
  }
}

constexpr int kUnknown = -1;

// The depth of a value is the number of lists around it.
//
// The dtype and the depth come from all the values, but storing a value needs both. So the first
// reading guesses from what it has seen; if a guess turns out wrong, the reading is stale, and
// only goes on to learn them for a second one.
class Column {
 public:
  Column(int dims, std::optional<DType> dtype, bool even_features);

  // What messages call a leaf.
  const char* leaf_name = "number";

  int dims() const { return dims_; }
  int leaf_depth() const { return leaf_depth_; }
  std::optional<DType> dtype() const { return dtype_; }
  bool inferred() const { return inferred_; }
  bool stale() const { return stale_; }
  bool settled() const { return settled_; }
  Array<char>& bytes() { return bytes_; }
  Level& level(int depth) { return levels_[depth]; }
  Index size() const {
    return bytes_.size() ? bytes_.size() / dtype_->size() + skipped_ : skipped_;
  }
  // The bytes of all the values, also of those that were skipped.
  Index weight() const { return bytes_.size() + (dtype_ ? skipped_ * dtype_->size() : 0); }
  // The widest that a feature axis was in the first reading.
  Index feature_width(int depth) const { return feature_widths_[depth - dims_]; }
  // How many values fill in a missing item at this depth; 1 while that is not known.
  double values_per_item(int depth) const;
  // Whether values of this dtype would leave the column's dtype as it is.
  bool absorbs(DType dtype) const {
    return dtype_ && (!inferred_ || dtype == *dtype_ || promote(*dtype_, dtype) == *dtype_);
  }

  bool must_be_even(int depth) const {
    return even_features_ && dims_ != kUnknown && depth >= dims_;
  }
  void mark_dim(int depth) { list_depth_ = std::max(list_depth_, depth + 1); }

  // Checks that lists may lie at this depth. `is_dim` says that, without names, it is a dim.
  Level& open_level(int depth, bool is_dim);
  // `count` lists of `length` items.
  void add_lists(int depth, Index length, Index count, bool is_dim);
  void expect_value(int depth);
  // Lets values of this dtype take part in choosing the column's.
  void observe(DType dtype);
  // Adds values. Once a loss is certain, returns it and leaves the number of its value in `count`.
  Loss add_values(const void* values, DType dtype, Index& count);
  void add_zeros(Index count);
  // Counts values that are written later.
  void skip_values(Index count) { skipped_ = add(skipped_, count); }
  // An array without values says what the values would be, which matters only if there are none.
  void suggest(DType dtype, int depth, const Shape& shape);

  // Makes room for the column to grow by about this factor.
  void expect_growth(double factor);

  void mark_stale() { stale_ = true; }
  // Passes over a missing item that only the rest of the data can show to be a list or a value.
  void postpone(int depth) {
    mark_stale();
    missing_depth_ = std::max(missing_depth_, depth);
  }
  // Whether a postponed item has turned out to stand for values.
  bool misses_values() const { return missing_depth_ >= dims_; }
  // Ends a reading, and fixes what was guessed.
  void conclude();
  // Returns whether another reading is needed, and prepares for it.
  bool restart();

  struct Result {
    Tensor values;
    // Uneven feature axes are its innermost dims; even ones are axes of `values`.
    Structure::Pointer structure;
  };
  Result finish(DType without_values);

 private:
  int dims_, list_depth_ = 0, missing_depth_ = kUnknown, leaf_depth_ = kUnknown;
  std::optional<DType> dtype_, suggested_dtype_;
  bool inferred_, even_features_, stale_ = false, settled_ = false;
  // The items given to `add_lists`. An array can claim any number of empty ones.
  Index items_ = 0;
  Index skipped_ = 0;
  Array<char> bytes_;
  std::vector<Level> levels_;
  Shape feature_widths_, suggested_shape_;
};

}  // namespace folded

#include "loader/column.h"

namespace folded {

using std::to_string;

Column::Column(int dims, std::optional<DType> dtype, bool even_features)
    : dims_(dims), dtype_(dtype), inferred_(!dtype), even_features_(even_features) {
  if (dims != kUnknown && (dims < 1 || dims > kMaxDims)) {
    throw std::invalid_argument("a folded tensor has 1 to " + to_string(kMaxDims) + " dims");
  }
  levels_.reserve(4);
}

double Column::values_per_item(int depth) const {
  double values = 1;
  if (!settled_ || depth < dims_) return values;
  for (; depth < leaf_depth_; ++depth) values *= feature_width(depth);
  return values;
}

Level& Column::open_level(int depth, bool is_dim) {
  if (leaf_depth_ != kUnknown && depth >= leaf_depth_) {
    throw Fault{std::string("is a list, but earlier items at this depth are ") + leaf_name + "s"};
  }
  if (depth >= kMaxDims) {
    throw Fault{"is nested more than " + to_string(kMaxDims) + " deep; does it contain itself?"};
  }
  if (depth >= int(levels_.size())) levels_.resize(depth + 1);
  if (is_dim) mark_dim(depth);
  return levels_[depth];
}

void Column::add_lists(int depth, Index length, Index count, bool is_dim) {
  Level& level = open_level(depth, is_dim);
  if (must_be_even(depth) && !level.accepts_evenly(length)) {
    throw Fault{"has a feature axis of " + to_string(length) + " values, but earlier items have " +
                to_string(level.longest()) + "; name one more dim if that length varies"};
  }
  // Half the range is left for what the inner loops add, so that they need not check.
  items_ = add(items_, multiply(length, count));
  if (items_ > INT64_MAX / 2) throw overflow();
  level.push(length, count);
}

void Column::expect_value(int depth) {
  if (depth == leaf_depth_) return;
  const auto found = [&] { return std::string("is a ") + leaf_name; };
  if (depth < dims_) {
    throw Fault{found() + ", but a list is expected: the field has " + to_string(dims_) + " dims"};
  }
  if (depth == 0) throw Fault{found() + ", but a list is expected"};
  if (leaf_depth_ != kUnknown || depth < int(levels_.size())) {
    throw Fault{found() + ", but earlier items at this depth are lists"};
  }
  leaf_depth_ = depth;
  // An Arrow type shows the depth even where no list has been seen on the way there.
  levels_.resize(depth);
}

void Column::observe(DType dtype) {
  if (absorbs(dtype)) return;
  if (settled_ && dtype_) throw Fault{"changed while it was being read"};
  if (dtype_) mark_stale();
  dtype_ = dtype_ ? promote(*dtype_, dtype) : dtype;
  bytes_.clear();
}

Loss Column::add_values(const void* values, DType dtype, Index& count) {
  const Index size = multiply(count, dtype_->size());
  const Loss loss = convert(values, dtype, bytes_.reserve(size), *dtype_, count, inferred_);
  if (loss == Loss::None) {
    bytes_.commit(size);
  } else if (inferred_ && !settled_) {
    mark_stale();
    return Loss::None;
  }
  return loss;
}

void Column::add_zeros(Index count) {
  const Index size = multiply(count, dtype_->size());
  std::fill_n(bytes_.reserve(size), size, 0);
  bytes_.commit(size);
}

void Column::suggest(DType dtype, int depth, const Shape& shape) {
  suggested_dtype_ = suggested_dtype_ ? promote(*suggested_dtype_, dtype) : dtype;
  if (depth + shape.size() > suggested_shape_.size())
    suggested_shape_ = joined(Shape(depth), shape);
}

void Column::expect_growth(double factor) {
  if (skipped_ == 0) bytes_.expect_growth(factor);
  for (Level& level : levels_) level.expect_growth(factor);
}

void Column::conclude() {
  if (dims_ == kUnknown) dims_ = std::max(list_depth_, 1);
  if (leaf_depth_ == kUnknown) {
    leaf_depth_ = std::max<int>({dims_, int(levels_.size()), int(suggested_shape_.size())});
  }
  if (leaf_depth_ > kMaxDims) throw Fault{"is nested more than " + to_string(kMaxDims) + " deep"};
  levels_.resize(leaf_depth_);
  suggested_shape_.resize(dims_ < leaf_depth_ ? leaf_depth_ : 0);
  feature_widths_.clear();
  for (int depth = dims_; depth < leaf_depth_; ++depth) {
    const Level& level = levels_[depth];
    feature_widths_.push_back(level.lists() ? level.longest() : suggested_shape_[depth]);
    // Only a reading that knows the dims can say where a feature axis first differs.
    if (even_features_ && !level.even()) mark_stale();
  }
}

bool Column::restart() {
  settled_ = true;
  if (!std::exchange(stale_, false)) return false;
  bytes_.clear();
  items_ = 0;
  levels_ = std::vector<Level>(leaf_depth_);
  return true;
}

Column::Result Column::finish(DType without_values) {
  int depth = leaf_depth_;
  while (depth > dims_ && levels_[depth - 1].even()) --depth;
  Structure::Pointer structure;
  for (int dim = 0; dim < depth; ++dim) structure = levels_[dim].finish(std::move(structure));

  Shape shape = {structure->count()};
  shape.insert(shape.end(), feature_widths_.begin() + (depth - dims_), feature_widths_.end());
  const DType dtype = dtype_.value_or(suggested_dtype_.value_or(without_values));
  if (multiply(product(shape), dtype.size()) != weight()) {
    throw Fault{"changed while it was being read"};
  }
  bytes_.trim();
  return {Tensor(dtype, std::move(shape), std::move(bytes_)), std::move(structure)};
}

}  // namespace folded

// A few objects that are repeated can stand for more than fits in memory. Once a reading turns out
// to be long, the whole input is measured, which takes each shared object once and skips the
// leaves.
#include "loader/arrow_walk.h"
#include "loader/plain_rows.h"

namespace folded {

void Walker::pause() {
  work_done_ += std::exchange(work_, 0);
  // The estimate grows with the dtype, which later values may widen.
  if (work_done_ >= kLongReading && value_bytes() > measured_with_) {
    measured_with_ = value_bytes();
    Sizes shared;
    axes_ = padded_.is_none() ? 0 : padded_.attr("bits")().cast<uint64_t>();
    widths_.assign(kMaxDims, 0);
    least_size(root_, {0, 0}, shared);
    if (axes_ && !objects_ && column_.size() > 0) require_padding_to_fit();
  }
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

Index Walker::value_bytes() const {
  return objects_ ? sizeof(PyObject*) : column_.dtype() ? column_.dtype()->size() : 1;
}

double Walker::affordable(double bytes) {
  if (bytes <= machine_memory()) return bytes;
  throw TooLarge("it stands for more than the " + std::to_string(machine_memory() >> 20) +
                 " MiB that this machine has");
}

void Walker::require_padding_to_fit() const {
  py::dict widths;
  double bytes = value_bytes();
  for (int depth = 0, outermost = 0; depth < column_.leaf_depth(); ++depth) {
    if (!has_axis(depth)) continue;
    const double width = std::max(widths_[std::exchange(outermost, depth + 1)], 1.0);
    widths[py::int_(depth)] = Index(std::min(width, 0x1p62));
    bytes *= width;
  }
  if (bytes > machine_memory()) padded_.attr("refuse")(widths);
}

Walker::Size Walker::least_size(py::handle item, Stage stage, Sizes& shared) {
  if (PyLong_Check(item.ptr()) || PyFloat_Check(item.ptr()) || stage.depth >= kMaxDims ||
      (at_leaves(stage) && stage.depth == column_.leaf_depth())) {
    return {double(value_bytes())};
  }
  if (item.is_none()) return {affordable(column_.values_per_item(stage.depth) * value_bytes())};
  // One reference is its parent's, and one the caller's.
  const bool is_shared = Py_REFCNT(item.ptr()) > 2;
  const auto key = std::tuple(item.ptr(), stage.depth, stage.step);
  if (const auto known = is_shared ? shared.find(key) : shared.end(); known != shared.end()) {
    return known->second.size;
  }
  const Size size = measure(item, stage, shared);
  affordable(size.bytes);
  widths_[stage.depth] = std::max(widths_[stage.depth], size.items);
  if (is_shared) shared[key] = {py::reinterpret_borrow<py::object>(item), size};
  return size;
}

Walker::Size Walker::measure(py::handle item, Stage stage, Sizes& shared) {
  const bool is_row = stage.depth + 1 == column_.leaf_depth();
  const auto of_length = [&](double bytes) {
    const Index length = PyObject_Size(item.ptr());
    if (length < 0) PyErr_Clear();
    return Size{bytes, has_axis(stage.depth) ? std::max<double>(length, 0) : 0};
  };
  if (const Index position = position_at(stage); folded::is_row(item.ptr(), position)) {
    const auto value = py::reinterpret_borrow<py::object>(pick(item.ptr(), position));
    return least_size(value ? value.ptr() : Py_None, {stage.depth, stage.step + 1}, shared);
  }
  if (is_span(stage)) return {2.0 * value_bytes(), 2};
  if (is_list_or_tuple(item.ptr())) {
    Size size = of_length(sizeof(Index));
    if (is_row) return {size.bytes + double(Py_SIZE(item.ptr())) * value_bytes(), size.items};
    for (Index place = 0; place < Py_SIZE(item.ptr()); ++place) {
      const auto inner =
          py::reinterpret_borrow<py::object>(PySequence_Fast_GET_ITEM(item.ptr(), place));
      const Size own = least_size(inner, stage.inner(), shared);
      size.bytes = affordable(size.bytes + own.bytes);
      if (!has_axis(stage.depth)) size.items += own.items;
    }
    return size;
  }
  if (PyDict_CheckExact(item.ptr())) return measure_record(item, stage, shared);
  try {
    if (py::isinstance<arrow::Rows>(item)) {
      return of_length(ArrowWalk(*this, item, stage).least_bytes());
    }
    if (at_leaves(stage) && is_numeric_array(item)) {
      // The first axis of a folded tensor need not be its outermost dim.
      return py::hasattr(item, "lengths") ? Size{measure_array(item)}
                                          : of_length(measure_array(item));
    }
    const double claimed = affordable(double(claimed_size(item)) * value_bytes());
    if (at_leaves(stage) && (is_row || PyRange_Check(item.ptr()))) return of_length(claimed);
    const py::object adapted = adapt(item, stage);
    if (is_list_or_tuple(adapted.ptr()) || PyDict_CheckExact(adapted.ptr()) ||
        py::isinstance<arrow::Rows>(adapted)) {
      return measure(adapted, stage, shared);
    }
    return {is_numeric_array(adapted) ? measure_array(adapted) : 0};
  } catch (const Fault&) {
    return {0};  // The reading will come to it, and knows its path.
  }
}

double Walker::measure_array(py::handle array) const {
  const double values = claimed_size(array);
  // Rows without values still have to be counted.
  if (values == 0) return py::len(array);
  return values * (column_.dtype() ? value_bytes() : array.attr("itemsize").cast<Index>());
}

Walker::Size Walker::measure_record(py::handle record, Stage stage, Sizes& shared) {
  if (!at_leaves(stage)) {
    const py::object value = follow_key(record, stage.step);
    return least_size(value ? value.ptr() : Py_None, stage, shared);
  }
  double bytes = 0;
  for (py::handle key : field_.pair_keys) {
    const py::object bounds = lookup(record, key);
    // Bounds are lists or numbers; a dict could hold itself without getting any deeper.
    if (bounds && is_list_or_tuple(bounds.ptr())) bytes += least_size(bounds, stage, shared).bytes;
  }
  return {std::max<double>(bytes, 2 * value_bytes())};
}

}  // namespace folded

// How the walker reads the leaves of a field that has a vocabulary or a unit.
#include "loader/plain_rows.h"
#include "loader/walker.h"

namespace folded {
namespace {

// The leaves of the inner loops, as in `PlainNumbers`. `decode(item, value)` may fail.
template <class T, class Wide, class Decode>
struct PlainDecoded {
  using Value = T;
  Decode decode;

  __attribute__((always_inline)) bool read(PyObject* item, T& out) const {
    Wide value;
    return decode(item, value) && convert_one(value, out, false) == Loss::None;
  }
  Index read_row(PyObject* const* items, Index count, T* out) const {
    Index at = 0;
    for (; at < count && read(items[at], out[at]); ++at) prefetch_successors(items[at]);
    return at;
  }
};

// Rarer dtypes go through `visit_decoded`.
template <class Wide, class... Types, class Decode>
Index read_as(Column& column, const PlainTask& task, Decode decode) {
  Index done = 0;
  const auto read = [&](auto type) {
    done = PlainRows(column, PlainDecoded<decltype(type), Wide, Decode>{decode}).read(task);
    return true;
  };
  static_cast<void>(((*column.dtype() == dtype_of<Types>() && read(Types{})) || ...));
  return done;
}

}  // namespace

Index Walker::read_decoded(const PlainTask& task) {
  if (field_.vocabulary) {
    const auto id_of = [&, &vocabulary = *field_.vocabulary](PyObject* item, int64_t& id) {
      if (FOLDED_LIKELY(PyUnicode_CheckExact(item))) {
        return vocabulary.find(utf8_of(item, scratch_), id);
      }
      return PyLong_CheckExact(item) && read_small_int(item, id) && vocabulary.accepts(id);
    };
    return read_as<int64_t, int64_t, int32_t>(column_, task, id_of);
  }
  const auto count_of = [&](PyObject* item, auto& count) {
    Time time;
    return read_plain_time(item, time) && clock_->count(time, count);
  };
  return counts_fractions() ? read_as<double, double, float>(column_, task, count_of)
                            : read_as<int64_t, int64_t>(column_, task, count_of);
}

bool Walker::visit_decoded(py::handle item, Stage stage) {
  PyObject* object = item.ptr();
  // NaN is how pandas writes a missing value of any type.
  if (PyFloat_Check(object) && std::isnan(PyFloat_AS_DOUBLE(object))) {
    visit_missing(stage, "is NaN");
    return true;
  }
  if (is_plain_array(item)) return visit_decoded_array(item, stage);
  if (clock_) {
    std::optional<Time> time;
    if (!read_time(item, time)) return false;
    time ? add_time(*time, stage) : visit_missing(stage, "is NaT");
  } else if (PyUnicode_Check(object)) {
    add_text(utf8_of(object, scratch_), stage);
  } else if (PyLong_Check(object) && !PyBool_Check(object)) {
    int overflow;
    const int64_t id = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (overflow) return false;
    add_id(id, stage);
  } else {
    // A missing value makes pandas turn a column of ids into floats.
    int64_t id;
    if (!PyFloat_Check(object) || convert_one(PyFloat_AS_DOUBLE(object), id, true) != Loss::None) {
      return false;
    }
    add_id(id, stage);
  }
  return true;
}

// Takes an array that is empty or holds only good times. Python makes a list of any other.
bool Walker::visit_decoded_array(py::handle item, Stage stage) {
  const auto array = py::reinterpret_borrow<py::array>(item);
  const py::dtype dtype = array.dtype();
  Time time{};
  if (array.size() > 0) {
    if (!clock_ || (dtype.kind() != 'M' && dtype.kind() != 'm') || dtype.byteorder() != '=') {
      return false;
    }
    // A tick of 1 is not a day in years or months, whose lengths vary.
    const py::object one = py::module_::import("numpy").attr("int64")(1).attr("view")(dtype);
    if (!read_plain_time(one.ptr(), time) || time.ticks != 1) return false;
    if (!array.dtype().is(dtype) || !(array.flags() & py::array::c_style)) return false;
  }
  const Shape shape(array.shape(), array.shape() + array.ndim());
  const auto add_counts = [&](auto type) {
    Array<decltype(type)> counts(product(shape));
    for (Index at = 0; at < counts.size(); ++at) {
      time.ticks = arrow::element<int64_t>(array.data(), at);
      if (time.ticks == kNaT || !clock_->count(time, counts[at])) return false;
    }
    const View view{reinterpret_cast<char*>(counts.data()), dtype_of<decltype(type)>(), shape};
    if (open_array(view.dtype, shape, stage.depth)) add_array(view);
    return true;
  };
  return counts_fractions() ? add_counts(double{}) : add_counts(int64_t{});
}

void Walker::add_text(std::string_view text, Stage stage) {
  column_.expect_value(stage.depth);
  int64_t id;
  if (field_.vocabulary->find(text, id)) return add_decoded(id);
  const auto word =
      py::reinterpret_steal<py::object>(PyUnicode_DecodeUTF8(text.data(), text.size(), "replace"));
  if (!word) throw py::error_already_set();
  throw Fault{"is " + describe(word) +
              ", which the vocabulary lacks; add it to vocab=, or pass unknown= with an id for "
              "such strings"};
}

void Walker::add_id(int64_t id, Stage stage) {
  const bool accepted = field_.vocabulary->accepts(id);
  if (!accepted && id == Vocabulary::kUnlabelled) {
    return visit_missing(stage, "is -1, which stands for no label");
  }
  column_.expect_value(stage.depth);
  if (accepted) return add_decoded(id);
  throw Fault{"is " + std::to_string(id) +
              ", which is not an id of the vocabulary: " + field_.vocabulary->describe_ids()};
}

void Walker::add_time(const Time& time, Stage stage) {
  column_.expect_value(stage.depth);
  const auto add = [&](auto count) {
    if (!clock_->count(time, count)) throw Fault{clock_->explain(time)};
    add_decoded(count);
  };
  counts_fractions() ? add(double{}) : add(int64_t{});
}

}  // namespace folded

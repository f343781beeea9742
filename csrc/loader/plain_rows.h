// The loader's inner loops, over lists of built-in numbers. They run no Python code, so nothing
// can change under them, and they take no references. They stop at anything else.
#pragma once

#include <pybind11/pybind11.h>

#include "loader/column.h"

namespace folded {

inline bool is_list_or_tuple(PyObject* object) {
  return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

// Reads an int of one digit (30 bits) in place, at less than half the cost of a call.
inline bool read_small_int(PyObject* object, int64_t& value) {
  const auto* number = reinterpret_cast<PyLongObject*>(object);
#if PY_VERSION_HEX >= 0x030C0000
  if (!PyUnstable_Long_IsCompact(number)) return false;
  value = PyUnstable_Long_CompactValue(number);
#else
  const Py_ssize_t signed_digits = Py_SIZE(object);
  if (size_t(signed_digits + 1) > 2) return false;
  value = signed_digits * int64_t{number->ob_digit[0]};
#endif
  return true;
}

template <class T>
class PlainRows {
 public:
  PlainRows(Column& column, DType default_float)
      : column_(column),
        exact_(column.inferred()),
        int_type_(column.absorbs(dtype_of<int64_t>()) ? &PyLong_Type : nullptr),
        float_type_(column.absorbs(default_float) ? &PyFloat_Type : nullptr) {}

  // Returns how many of the items it read.
  Index read_values(PyObject* const* items, Index count) const {
    T* __restrict out = reinterpret_cast<T*>(column_.bytes().reserve(count * sizeof(T)));
    Index done = 0;
    while (done < count && read(items[done], out[done])) ++done;
    column_.bytes().commit(done * sizeof(T));
    return done;
  }

  // Returns how many whole rows it read.
  Index read_rows(PyObject* const* rows, Index count, Level& level, bool must_be_even) const {
    Index done = 0;
    for (; done < count && is_list_or_tuple(rows[done]); ++done) {
      const Index length = PySequence_Fast_GET_SIZE(rows[done]);
      if (must_be_even && !level.accepts_evenly(length)) break;
      const Index read = read_values(PySequence_Fast_ITEMS(rows[done]), length);
      if (read < length) {
        column_.bytes().commit(-read * Index{sizeof(T)});
        break;
      }
      level.push(length);
    }
    return done;
  }

 private:
  static constexpr bool kWhole = std::is_integral_v<T> || std::is_same_v<T, Bool>;

  bool read(PyObject* item, T& out) const {
    const PyTypeObject* type = Py_TYPE(item);
    if (__builtin_expect(type == int_type_, std::is_integral_v<T>)) {
      int64_t value;
      if (__builtin_expect(!read_small_int(item, value), false)) {
        int overflow;
        value = PyLong_AsLongLongAndOverflow(item, &overflow);
        if (overflow) return false;
      }
      return convert_one(value, out, exact_) == Loss::None;
    }
    if (__builtin_expect(type == float_type_, !kWhole)) {
      return convert_one(PyFloat_AS_DOUBLE(item), out, exact_) == Loss::None;
    }
    return type == &PyBool_Type && convert_one(int64_t{item == Py_True}, out, false) == Loss::None;
  }

  Column& column_;
  const bool exact_;
  // Null where a value of that type would change the column's dtype.
  const PyTypeObject *const int_type_, *const float_type_;
};

}  // namespace folded

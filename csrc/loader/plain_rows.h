// The loader's inner loops, over lists of built-in numbers. They run no Python code, so nothing
// can change under them, and they take no references. They stop at anything else.
#pragma once

#include <pybind11/pybind11.h>

#include "loader/column.h"

namespace folded {

// Compilers guess that two pointers differ, which is wrong of every test of a type here.
#define FOLDED_LIKELY(condition) __builtin_expect(bool(condition), true)

inline bool is_list_or_tuple(PyObject* object) {
  return FOLDED_LIKELY(PyList_CheckExact(object)) || PyTuple_CheckExact(object);
}

inline PyObject* const* items_of(PyObject* list) {
  return FOLDED_LIKELY(PyList_CheckExact(list)) ? reinterpret_cast<PyListObject*>(list)->ob_item
                                                : reinterpret_cast<PyTupleObject*>(list)->ob_item;
}

// Reads an int of one digit (30 bits) in place, at less than half the cost of a call.
inline bool read_small_int(PyObject* object, int64_t& value) {
  const auto* number = reinterpret_cast<PyLongObject*>(object);
#if PY_VERSION_HEX >= 0x030C0000
  if (!FOLDED_LIKELY(PyUnstable_Long_IsCompact(number))) return false;
  value = PyUnstable_Long_CompactValue(number);
#else
  const Py_ssize_t signed_digits = Py_SIZE(object);
  if (!FOLDED_LIKELY(size_t(signed_digits + 1) <= 2)) return false;
  value = signed_digits * int64_t{number->ob_digit[0]};
#endif
  return true;
}

// Python allocates small objects one after the other, so the ones that a large input needs next
// tend to lie a little further on. The processor's own prefetching stops at each page.
inline void prefetch_successors(const void* object, uintptr_t bytes = 2048) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(object) + bytes));
}

inline void prefetch_row(PyObject* row, PyObject* const* items) {
  prefetch_successors(row, 1024);
  prefetch_successors(items, 1024);
}

// The value under a string in a small dict, or null. A lookup by hash could call the `__eq__` of
// another kind of key.
inline PyObject* find_plainly(PyObject* record, PyObject* key) {
  if (!PyDict_CheckExact(record) || PyDict_GET_SIZE(record) > 16 || !PyUnicode_CheckExact(key)) {
    return nullptr;
  }
  prefetch_successors(record);
  PyObject *own, *value;
  for (Py_ssize_t at = 0; PyDict_Next(record, &at, &own, &value);) {
    if (own == key) return value;
    if (!PyUnicode_CheckExact(own)) return nullptr;
    if (PyUnicode_GET_LENGTH(own) == PyUnicode_GET_LENGTH(key) &&
        PyUnicode_Compare(own, key) == 0) {
      return value;
    }
  }
  return nullptr;
}

// Whether a path that names a position picks from this item. A list of dicts may have it as a key.
inline bool is_row(PyObject* item, Index position) {
  return position >= 0 && is_list_or_tuple(item) &&
         !(Py_SIZE(item) > 0 && PyDict_Check(PySequence_Fast_GET_ITEM(item, 0)));
}

// The item at this position, or null if the row is too short.
inline PyObject* pick(PyObject* row, Index position) {
  return position < Py_SIZE(row) ? PySequence_Fast_GET_ITEM(row, position) : nullptr;
}

// Which built-in numbers a column takes as it is.
struct NumberRules {
  bool exact;
  // Null where a value of that type would change the column's dtype.
  const PyTypeObject *int_type, *float_type;

  NumberRules(const Column& column, DType default_float)
      : exact(column.inferred()),
        int_type(column.absorbs(dtype_of<int64_t>()) ? &PyLong_Type : nullptr),
        float_type(column.absorbs(default_float) ? &PyFloat_Type : nullptr) {}
};

// Reads built-in numbers as T.
template <class T>
class PlainNumbers {
 public:
  using Value = T;

  explicit PlainNumbers(NumberRules rules)
      : exact_(rules.exact), int_type_(rules.int_type), float_type_(rules.float_type) {}

  // Reads four items at a time, and returns how many it read. The last four repeat the last item to
  // fill up, so that short rows of any length take the same branches.
  __attribute__((always_inline)) Index read_row(PyObject* const* items, Index count, T* out) const {
    const auto read_four = [&](Index at, Index b, Index c, Index d) __attribute__((always_inline)) {
      prefetch_successors(items[at]);
      prefetch_successors(items[c]);
      return read_usual(items[at], out[at]) && read_usual(items[b], out[b]) &&
             read_usual(items[c], out[c]) && read_usual(items[d], out[d]);
    };
    if (count == 0) return 0;
    const Index last = count - 1;
    Index at = 0;
    for (; at + 4 < count; at += 4) {
      prefetch_successors(items + at, 512);
      if (!read_four(at, at + 1, at + 2, at + 3)) return read_slowly(items, at, count, out);
    }
    const bool read = read_four(at, std::min(at + 1, last), std::min(at + 2, last), last);
    return read ? count : read_slowly(items, at, count, out);
  }

  bool read(PyObject* item, T& out) const {
    const PyTypeObject* type = Py_TYPE(item);
    if (type == int_type_) {
      int64_t value;
      if (!read_small_int(item, value)) {
        int overflow;
        value = PyLong_AsLongLongAndOverflow(item, &overflow);
        if (overflow) return false;
      }
      return convert_one(value, out, exact_) == Loss::None;
    }
    if (type == float_type_) {
      return convert_one(PyFloat_AS_DOUBLE(item), out, exact_) == Loss::None;
    }
    return type == &PyBool_Type && convert_one(int64_t{item == Py_True}, out, false) == Loss::None;
  }

 private:
  // The one type of Python number that a column of T mostly holds.
  __attribute__((always_inline)) bool read_usual(PyObject* item, T& out) const {
    if constexpr (std::is_same_v<T, Bool>) {
      out.byte = item == Py_True;
      return FOLDED_LIKELY(PyBool_Check(item));
    } else if constexpr (std::is_integral_v<T>) {
      int64_t value;
      const PyTypeObject* usual = std::is_same_v<T, int64_t> ? &PyLong_Type : int_type_;
      return FOLDED_LIKELY(Py_TYPE(item) == usual) && read_small_int(item, value) &&
             FOLDED_LIKELY(convert_one(value, out, false) == Loss::None);
    } else {
      return FOLDED_LIKELY(Py_TYPE(item) == float_type_) &&
             FOLDED_LIKELY(convert_one(PyFloat_AS_DOUBLE(item), out, exact_) == Loss::None);
    }
  }

  __attribute__((noinline)) Index read_slowly(PyObject* const* items, Index at, Index count,
                                              T* out) const {
    while (at < count && read(items[at], out[at])) ++at;
    return at;
  }

  const bool exact_;
  const PyTypeObject *const int_type_, *const float_type_;
};

// Some items of a list. They are rows if there is a `level`, records if there is a `key`, and
// else leaves.
struct PlainTask {
  PyObject* const* items;
  Index count;
  Level* level = nullptr;
  bool must_be_even = false;
  PyObject* key = nullptr;
  Index position = -1;
};

// Adds items to the column, with `Leaves` such as `PlainNumbers`.
template <class Leaves>
class PlainRows {
 public:
  PlainRows(Column& column, Leaves leaves) : column_(column), leaves_(leaves) {}

  // Returns how many of the items it read.
  Index read(const PlainTask& task) const {
    if (task.level) return read_rows(task.items, task.count, *task.level, task.must_be_even);
    if (task.key) return read_records(task.items, task.count, task.key, task.position);
    return read_values(task.items, task.count);
  }

 private:
  using T = typename Leaves::Value;

  Index read_values(PyObject* const* items, Index count) const {
    const Index done = leaves_.read_row(items, count, reserve(count));
    column_.bytes().commit(done * sizeof(T));
    return done;
  }

  // The same for the values that dicts have under `key`, or rows at `position`.
  Index read_records(PyObject* const* records, Index count, PyObject* key, Index position) const {
    T* const out = reserve(count);
    Index done = 0;
    for (PyObject* value; done < count; ++done) {
      PyObject* record = records[done];
      value = is_row(record, position) ? pick(record, position) : find_plainly(record, key);
      if (!value || !leaves_.read(value, out[done])) break;
    }
    column_.bytes().commit(done * sizeof(T));
    return done;
  }

  // Returns how many whole rows it read. It stops now and then, so that it can be interrupted.
  Index read_rows(PyObject* const* rows, Index count, Level& level, bool must_be_even) const {
    // Rows are measured a group at a time, which loads them into the cache side by side.
    constexpr Index kGroup = 128;
    PyObject* const* items[kGroup];
    Index lengths[kGroup], budget = 1 << 22;
    for (Index done = 0; done < count; done += kGroup) {
      const Index most = std::min(kGroup, count - done);
      Index found = 0, total = 0;
      for (; found < most && total < budget && is_list_or_tuple(rows[done + found]); ++found) {
        PyObject* row = rows[done + found];
        items[found] = items_of(row);
        total += lengths[found] = Py_SIZE(row);
        if (must_be_even && lengths[found] != level.longest()) break;
        __builtin_prefetch(items[found]);
        prefetch_row(row, items[found]);
      }
      T *const first = reserve(total), *out = first;
      Index whole = 0;
      for (; whole < found &&
             leaves_.read_row(items[whole], lengths[whole], out) == lengths[whole];) {
        out += lengths[whole++];
      }
      column_.bytes().commit((out - first) * sizeof(T));
      level.push_each(lengths, whole);
      budget -= total;
      if (whole < most) return done + whole;
    }
    return count;
  }

  T* reserve(Index count) const {
    return reinterpret_cast<T*>(column_.bytes().reserve(count * sizeof(T)));
  }

  Column& column_;
  const Leaves leaves_;
};

}  // namespace folded

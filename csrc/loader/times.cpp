#include "loader/times.h"

#include <datetime.h>

#include <cmath>
#include <numeric>

#include "loader/column.h"

namespace py = pybind11;

namespace folded {
namespace {

using arrow::kDay;
using arrow::kSecond;
constexpr Index kMicrosecond = 1000;

struct NamedUnit {
  const char* name;
  // Its number in NumPy's NPY_DATETIMEUNIT.
  int code;
  Index nanoseconds;
};
constexpr NamedUnit kUnits[] = {
    {"W", 2, 7 * kDay}, {"D", 4, kDay},       {"h", 5, 3600 * kSecond}, {"m", 6, 60 * kSecond},
    {"s", 7, kSecond},  {"ms", 8, 1'000'000}, {"us", 9, kMicrosecond},  {"ns", 10, 1}};
constexpr int kYears = 0, kMonths = 1;

// The layout of NumPy's PyDatetimeScalarObject and PyTimedeltaScalarObject.
struct NumpyTime {
  PyObject base;
  int64_t value;
  int unit, multiple;
};

// Static types of NumPy, which live as long as the process. Making a `TimeUnit` finds them.
PyTypeObject *datetime64 = nullptr, *timedelta64 = nullptr;

void import_types() {
  const auto numpy = py::module_::import("numpy");
  datetime64 = reinterpret_cast<PyTypeObject*>(numpy.attr("datetime64").ptr());
  timedelta64 = reinterpret_cast<PyTypeObject*>(numpy.attr("timedelta64").ptr());
  PyDateTime_IMPORT;
  if (!PyDateTimeAPI) throw py::error_already_set();
}

template <class Integer>
Integer divide_down(Integer a, Integer b) {
  return a / b - (a % b < 0);
}

// Counts years from March, so that a leap day is the last of its year.
template <class Integer>
Integer days_since_1970(Integer year, int month, int day) {
  const int since_march = month + (month < 3 ? 9 : -3);
  year -= month < 3;
  const Integer leap_days = divide_down<Integer>(year, 4) - divide_down<Integer>(year, 100) +
                            divide_down<Integer>(year, 400);
  return 365 * year + leap_days + (153 * since_march + 2) / 5 + day - 719469;
}

int days_of(PyObject* date) {
  return days_since_1970<int>(PyDateTime_GET_YEAR(date), PyDateTime_GET_MONTH(date),
                              PyDateTime_GET_DAY(date));
}

// As the clock on the wall shows it.
Index microseconds_of_datetime(PyObject* time) {
  const Index hours = Index{days_of(time)} * 24 + PyDateTime_DATE_GET_HOUR(time);
  const Index minutes = hours * 60 + PyDateTime_DATE_GET_MINUTE(time);
  return (minutes * 60 + PyDateTime_DATE_GET_SECOND(time)) * 1'000'000 +
         PyDateTime_DATE_GET_MICROSECOND(time);
}

__int128 microseconds_of_delta(PyObject* delta) {
  const Index days = PyDateTime_DELTA_GET_DAYS(delta);
  return __int128{days * 86400 + PyDateTime_DELTA_GET_SECONDS(delta)} * 1'000'000 +
         PyDateTime_DELTA_GET_MICROSECONDS(delta);
}

// Fails for NaT, and for a unit that has no whole number of nanoseconds.
bool read_numpy(PyObject* item, TimeKind kind, Time& time) {
  const auto& scalar = *reinterpret_cast<NumpyTime*>(item);
  if (scalar.value == kNaT || scalar.multiple < 1) return false;
  if (kind == TimeKind::Local && (scalar.unit == kYears || scalar.unit == kMonths)) {
    Index months;
    const Index each = Index{scalar.multiple} * (scalar.unit == kYears ? 12 : 1);
    if (__builtin_mul_overflow(scalar.value, each, &months)) return false;
    const __int128 years = divide_down<Index>(months, 12);
    time = {days_since_1970(years + 1970, int(months - 12 * years) + 1, 1), kDay, kind};
    return true;
  }
  for (const NamedUnit& unit : kUnits) {
    if (unit.code != scalar.unit) continue;
    time = {scalar.value, 0, kind};
    return !__builtin_mul_overflow(unit.nanoseconds, scalar.multiple, &time.nanoseconds_per_tick);
  }
  return false;
}

bool read_any_numpy(py::handle item, std::optional<Time>& time) {
  const bool is_duration = PyObject_TypeCheck(item.ptr(), timedelta64);
  if (!is_duration && !PyObject_TypeCheck(item.ptr(), datetime64)) return false;
  if (reinterpret_cast<NumpyTime*>(item.ptr())->value == kNaT) return true;
  if (read_numpy(item.ptr(), is_duration ? TimeKind::Duration : TimeKind::Local, time.emplace())) {
    return true;
  }
  throw Fault{"is a " + py::str(item.attr("dtype")).cast<std::string>() +
              ", which cannot be counted in nanoseconds; convert it with astype"};
}

}  // namespace

TimeUnit::TimeUnit(const std::string& unit) {
  import_types();
  std::string known;
  for (const NamedUnit& candidate : kUnits) {
    name = candidate.name;
    nanoseconds = candidate.nanoseconds;
    is_utc = unit == name + ", UTC" || unit == name + ",UTC";
    if (is_utc || unit == name) return;
    known += (known.empty() ? "'" : ", '") + name + "'";
  }
  throw std::invalid_argument("unit must be one of " + known + ", not '" + unit +
                              "'; for times with a zone, add UTC, as in 's, UTC'");
}

bool read_plain_time(PyObject* item, Time& time) {
  if (PyDateTime_CheckExact(item)) {
    const PyObject* zone = PyDateTime_DATE_GET_TZINFO(item);
    time = {microseconds_of_datetime(item), kMicrosecond,
            zone == Py_None ? TimeKind::Local : TimeKind::Zoned};
    return zone == Py_None || zone == PyDateTime_TimeZone_UTC;
  }
  if (PyDate_CheckExact(item)) {
    time = {days_of(item), kDay, TimeKind::Local};
  } else if (PyDelta_CheckExact(item)) {
    time = {microseconds_of_delta(item), kMicrosecond, TimeKind::Duration};
  } else if (Py_TYPE(item) == datetime64) {
    return read_numpy(item, TimeKind::Local, time);
  } else {
    return Py_TYPE(item) == timedelta64 && read_numpy(item, TimeKind::Duration, time);
  }
  return true;
}

bool read_time(py::handle item, std::optional<Time>& time) {
  PyObject* object = item.ptr();
  if (!PyDate_Check(object) && !PyDelta_Check(object)) return read_any_numpy(item, time);
  const bool has_clock = PyDateTime_Check(object);
  const bool has_zone = has_clock && PyDateTime_DATE_GET_TZINFO(object) != Py_None;
  // The subclasses of pandas have nanoseconds and NaT, which only their NumPy form shows.
  if (!PyDateTime_CheckExact(object) &&
      read_any_numpy(py::getattr(item, "asm8", py::none()), time)) {
    if (time && has_zone) time->kind = TimeKind::Zoned;
  } else if (has_clock) {
    time = {microseconds_of_datetime(object), kMicrosecond, TimeKind::Local};
    const py::object offset = has_zone ? item.attr("utcoffset")() : py::none();
    if (PyDelta_Check(offset.ptr())) {
      time = {time->ticks - microseconds_of_delta(offset.ptr()), kMicrosecond, TimeKind::Zoned};
    }
  } else if (PyDate_Check(object)) {
    time = {days_of(object), kDay, TimeKind::Local};
  } else {
    time = {microseconds_of_delta(object), kMicrosecond, TimeKind::Duration};
  }
  return true;
}

bool Clock::adjust(const Time& time) {
  if (time.kind == (unit_.is_utc ? TimeKind::Local : TimeKind::Zoned)) return false;
  if (tick_ && time.kind != kind_) return false;
  kind_ = time.kind;
  tick_ = time.nanoseconds_per_tick;
  const Index common = std::gcd(tick_, unit_.nanoseconds);
  numerator_ = tick_ / common;
  denominator_ = unit_.nanoseconds / common;
  return true;
}

bool Clock::count_widely(__int128 parts, int64_t& out) const {
  const __int128 whole = divide_down<__int128>(parts, denominator_);
  out = int64_t(whole);
  return out == whole;
}

// The quotient gets more than 64 bits, the last of which says whether there is a remainder. So it
// is rounded only once.
bool Clock::count_widely(__int128 parts, double& out) const {
  unsigned __int128 size = parts < 0 ? -parts : parts;
  const int shift = size >> 64 ? __builtin_clzll(uint64_t(size >> 64)) : 64;
  size <<= shift;
  const unsigned __int128 quotient = size / denominator_ | (size % denominator_ != 0);
  out = std::ldexp(parts < 0 ? -double(quotient) : double(quotient), -shift);
  return true;
}

std::string Clock::explain(const Time& time) const {
  if (time.kind == TimeKind::Zoned && !unit_.is_utc) {
    return "is a time with a zone, but the unit is for times without one; write unit='" +
           unit_.name + ", UTC' if all have one";
  }
  if (time.kind == TimeKind::Local && unit_.is_utc) {
    return "is a time without a zone, but the unit is for times with one; give it its zone, or "
           "write unit='" +
           unit_.name + "' if none has one";
  }
  if (time.kind != kind_) {
    return kind_ == TimeKind::Duration ? "is a point in time, but earlier items are durations"
                                       : "is a duration, but earlier items are points in time";
  }
  return "is more '" + unit_.name + "' than int64 can hold; choose a longer unit or a float dtype";
}

}  // namespace folded

// Times of any library, and their counts in a field's unit.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>

#include "arrow/type.h"

namespace folded {

using arrow::TimeKind;

// A number of ticks since 1970, in UTC if it has a zone; or a duration.
struct Time {
  __int128 ticks;
  Index nanoseconds_per_tick;
  TimeKind kind;
};

// NumPy's "not a time".
constexpr int64_t kNaT = INT64_MIN;

struct TimeUnit {
  std::string name;
  Index nanoseconds;
  // Whether the field's times have zones. No batch can decide it, since another could differ.
  bool is_utc;

  // Parses a unit such as "s" or "s, UTC".
  explicit TimeUnit(const std::string& unit);
};

// Reads the types of `datetime` and NumPy where that runs no Python code and cannot fail.
bool read_plain_time(PyObject* item, Time& time);
// Reads any time, and returns whether the item is one. NaT leaves `time` empty.
bool read_time(pybind11::handle item, std::optional<Time>& time);

// Counts the times of one reading.
class Clock {
 public:
  explicit Clock(const TimeUnit& unit) : unit_(unit) {}

  // Returns whether the time suits the field and the earlier times, and its count fits. An integer
  // is rounded down, and a double to the nearest.
  template <class Count>
  bool count(const Time& time, Count& out) {
    if ((time.kind != kind_ || time.nanoseconds_per_tick != tick_) && !adjust(time)) return false;
    const auto ticks = int64_t(time.ticks);
    int64_t parts;
    if (ticks != time.ticks || __builtin_mul_overflow(ticks, numerator_, &parts)) {
      return count_widely(time.ticks * numerator_, out);
    }
    if constexpr (std::is_integral_v<Count>) {
      out = denominator_ == 1 ? parts : parts / denominator_ - (parts % denominator_ < 0);
    } else {
      if (std::abs(double(parts)) >= 0x1p53) return count_widely(parts, out);
      out = double(parts) / double(denominator_);
    }
    return true;
  }
  // Why `count` has refused the time.
  std::string explain(const Time& time) const;

 private:
  bool adjust(const Time& time);
  bool count_widely(__int128 parts, int64_t& out) const;
  bool count_widely(__int128 parts, double& out) const;

  const TimeUnit& unit_;
  // The kind and the tick of the last time, and that tick as a fraction of the unit. No tick is 0.
  TimeKind kind_{};
  Index tick_ = 0, numerator_ = 1, denominator_ = 1;
};

}  // namespace folded

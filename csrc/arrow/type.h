// Arrow's types, as far as the loader tells them apart, and how to read an array of each.
#pragma once

#include <string_view>
#include <vector>

#include "arrow/abi.h"
#include "core/dtype.h"
#include "core/memory.h"

namespace folded::arrow {

// Buffers need not be aligned.
template <class T>
T element(const void* buffer, Index at) {
  T value;
  std::memcpy(&value, static_cast<const char*>(buffer) + at * sizeof value, sizeof value);
  return value;
}

// A point in time without a zone or with one, or a length of time.
enum class TimeKind { Local, Zoned, Duration };
// These lengths of time are in nanoseconds.
constexpr Index kSecond = 1'000'000'000, kDay = 86400 * kSecond;

struct Type {
  // `Bytes` also has times of day and intervals: all else that is surely no number. The child of
  // a `Dictionary` is a `String`. Only Python knows what the values of an `Other` type are.
  enum class Form { Number, List, Struct, String, Dictionary, Time, Bytes, Other };

  explicit Type(const Schema& schema, int depth = 0);

  // The number of the last child with this name, which is the one that a dict keeps; or -1.
  int find(const std::string& key) const;

  // Calls `function(offset)`, where `offset(i)` is the place in the child at which list `i` starts.
  template <class Function>
  auto with_offsets(const Data& lists, Function&& function) const {
    const auto from = [&](auto type) {
      using T = decltype(type);
      const char* first = static_cast<const char*>(lists.buffers[1]) + lists.offset * sizeof(T);
      return function([first](Index i) { return Index{element<T>(first, i)}; });
    };
    if (offset_bits == 32) return from(int32_t{});
    if (offset_bits == 64) return from(int64_t{});
    return function([&](Index i) { return (lists.offset + i) * width; });
  }

  // Calls `function(text)`, where `text(i, bytes)` finds string `i` and returns whether that string
  // lies inside its buffer.
  template <class Function>
  void with_strings(const Data& strings, Function&& function) const {
    if (offset_bits == 0) {
      return function([&](Index i, std::string_view& text) { return view_at(strings, i, text); });
    }
    with_offsets(strings, [&](auto offset) {
      const char* bytes = static_cast<const char*>(strings.buffers[2]);
      // pyarrow has checked the last offset against the size of the buffer.
      const Index size = strings.length > 0 ? offset(strings.length) : 0;
      function([=](Index i, std::string_view& text) {
        const Index begin = offset(i), end = offset(i + 1);
        if (begin < 0 || end < begin || end > size) return false;
        text = {bytes + begin, size_t(end - begin)};
        return true;
      });
    });
  }
  static bool view_at(const Data& views, Index at, std::string_view& text);

  Form form = Form::Other;
  std::string name;
  // The dtype of numbers, of the ticks of times, or of the indices into a dictionary.
  DType dtype{};
  Index nanoseconds_per_tick = 0;
  TimeKind time_kind{};
  // A list has offsets, or else a fixed width. A string has offsets, or else is a view.
  int offset_bits = 0;
  Index width = 0;
  std::vector<Type> children;
};

inline bool bit(const void* bits, Index at) {
  return static_cast<const uint8_t*>(bits)[at >> 3] >> (at & 7) & 1;
}

// The first null from `begin` on, or `end`. A count of -1 means that nobody has counted.
inline Index next_null(const Data& data, Index begin, Index end) {
  if (data.null_count == 0 || !data.buffers[0]) return end;
  while (begin < end && bit(data.buffers[0], data.offset + begin)) ++begin;
  return begin;
}

}  // namespace folded::arrow

// Arrow's types, as far as the loader tells them apart, and how to read an array of each.
#pragma once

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

struct Type {
  // `Text` also has bytes and times: all that is surely no number. Only Python knows what the
  // values of an `Other` type are.
  enum class Form { Number, List, Struct, Text, Other };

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

  Form form = Form::Other;
  std::string name;
  DType dtype{};
  // A list has offsets, or else a fixed width.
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

// The ids of strings, found by their UTF-8 bytes, so that Python and Arrow share one table.
#pragma once

#include <pybind11/pybind11.h>

#include <optional>
#include <string_view>
#include <vector>

#include "arrow/type.h"

namespace folded {

// A `str`'s UTF-8 bytes, in `scratch` unless they are ASCII. Python's own encoder would keep a copy
// in the string, and refuse a lone surrogate.
std::string_view encode_utf8(PyObject* text, std::string& scratch);

inline std::string_view utf8_of(PyObject* text, std::string& scratch) {
  if (!__builtin_expect(PyUnicode_IS_COMPACT_ASCII(text), true)) return encode_utf8(text, scratch);
  const auto* ascii = reinterpret_cast<PyASCIIObject*>(text);
  return {reinterpret_cast<const char*>(ascii + 1), size_t(ascii->length)};
}

class Vocabulary {
 public:
  // The label that losses skip, and the one that `datasets` stores where there is none.
  static constexpr int64_t kIgnored = -100, kUnlabelled = -1;

  // `ids` maps each `str` to an `int`.
  Vocabulary(const pybind11::dict& ids, std::optional<int64_t> unknown);

  // Returns whether the string has an id, if only the unknown one.
  __attribute__((always_inline)) bool find(std::string_view text, int64_t& id) const {
    const Slot& slot = slots_[locate(text, key_of(text))];
    id = slot.id;
    return slot.size != kFree || has_unknown_;
  }
  // Whether an integer in the data may stay as it is.
  bool accepts(int64_t id) const {
    if (id < ids_.front() || id > ids_.back()) return id == kIgnored;
    return has_no_gap_ || id == kIgnored || std::binary_search(ids_.begin(), ids_.end(), id);
  }
  // Describes the ids for a message, as in "its ids are 0 to 8".
  std::string describe_ids() const;

 private:
  // With its size, a key tells apart all strings of up to `kShort` bytes.
  struct Key {
    uint64_t head, tail;
  };
  static constexpr uint32_t kShort = 16, kFree = UINT32_MAX;
  // A free slot holds the unknown id.
  struct alignas(32) Slot {
    Key key;
    int64_t id;
    uint32_t size, start;
  };

  static uint64_t mix(uint64_t a, uint64_t b) {
    const auto product =
        static_cast<unsigned __int128>(a ^ 0x9E3779B97F4A7C15) * (b ^ 0xC2B2AE3D27D4EB4F);
    return uint64_t(product) ^ uint64_t(product >> 64);
  }

  __attribute__((always_inline)) static Key key_of(std::string_view text) {
    const char* bytes = text.data();
    const size_t size = text.size();
    const auto four = [&](size_t at) -> uint64_t {
      return arrow::element<uint32_t>(bytes + at, 0);
    };
    const auto eight = [&](size_t at) { return arrow::element<uint64_t>(bytes + at, 0); };
    if (__builtin_expect(size - 4 <= kShort - 4, true)) {
      // Four reads that overlap cover any such size without a branch.
      const size_t third = (size - 2) / 3;
      return {four(0) << 32 | four(third), four(size - 4 - third) << 32 | four(size - 4)};
    }
    if (size == 0) return {0, 0};
    const auto one = [&](size_t at) -> uint64_t { return uint8_t(bytes[at]); };
    if (size < 4) return {one(0) << 16 | one(size / 2) << 8 | one(size - 1), 0};
    uint64_t head = 0;
    for (size_t at = 0; at + 8 < size; at += 8) head = mix(head, eight(at));
    return {head, eight(size - 8)};
  }

  // The string's slot, or the free one where it would go.
  __attribute__((always_inline)) size_t locate(std::string_view text, Key key) const {
    for (size_t at = mix(mix(key.head, key.tail), text.size());; ++at) {
      const Slot& slot = slots_[at &= mask_];
      const bool same =
          (slot.key.head == key.head) & (slot.key.tail == key.tail) & (slot.size == text.size());
      if (__builtin_expect(same, true) &&
          (slot.size <= kShort || long_texts_.compare(slot.start, slot.size, text) == 0)) {
        return at;
      }
      if (slot.size == kFree) return at;
    }
  }

  std::vector<Slot> slots_;
  size_t mask_;
  std::string long_texts_;
  // The ids in order, each once.
  std::vector<int64_t> ids_;
  bool has_unknown_, has_no_gap_;
};

}  // namespace folded

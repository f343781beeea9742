#include "loader/vocabulary.h"

namespace py = pybind11;

namespace folded {

std::string_view encode_utf8(PyObject* text, std::string& scratch) {
#if PY_VERSION_HEX < 0x030C0000
  if (PyUnicode_READY(text) != 0) throw py::error_already_set();
#endif
  const int kind = PyUnicode_KIND(text);
  const void* data = PyUnicode_DATA(text);
  const size_t length = PyUnicode_GET_LENGTH(text);
  if (PyUnicode_IS_ASCII(text)) return {static_cast<const char*>(data), length};
  if (scratch.size() < 4 * length) scratch.resize(4 * length);
  char* out = scratch.data();
  for (size_t at = 0; at < length; ++at) {
    const Py_UCS4 point = PyUnicode_READ(kind, data, at);
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    *out++ = char(more ? 0xFF80 >> more | point >> 6 * more : point);
    while (more--) *out++ = char(0x80 | (point >> 6 * more & 0x3F));
  }
  return {scratch.data(), size_t(out - scratch.data())};
}

Vocabulary::Vocabulary(const py::dict& ids, std::optional<int64_t> unknown)
    : has_unknown_(unknown) {
  // A second probe is a mispredicted branch, so the table is sparse while that costs little.
  size_t size = 64;
  while (size < std::max(2 * ids.size(), std::min<size_t>(16 * ids.size(), 1 << 17))) size *= 2;
  slots_.assign(size, {{}, unknown.value_or(0), kFree, 0});
  mask_ = size - 1;
  std::string scratch;
  for (const auto [word, id] : ids) {
    if (!PyUnicode_Check(word.ptr()) || !PyLong_CheckExact(id.ptr())) {
      throw std::invalid_argument("a vocabulary maps strings to integers");
    }
    const std::string_view text = utf8_of(word.ptr(), scratch);
    if (long_texts_.size() + text.size() >= kFree) throw TooLarge("the vocabulary exceeds 4 GiB");
    const Key key = key_of(text);
    ids_.push_back(id.cast<int64_t>());
    slots_[locate(text, key)] = {key, ids_.back(), uint32_t(text.size()),
                                 uint32_t(long_texts_.size())};
    if (text.size() > kShort) long_texts_ += text;
  }
  if (unknown) ids_.push_back(*unknown);
  if (ids_.empty()) throw std::invalid_argument("vocab is empty, so no string could have an id");
  std::sort(ids_.begin(), ids_.end());
  ids_.erase(std::unique(ids_.begin(), ids_.end()), ids_.end());
  has_no_gap_ = uint64_t(ids_.back()) - uint64_t(ids_.front()) == ids_.size() - 1;
}

std::string Vocabulary::describe_ids() const {
  const std::string first = std::to_string(ids_.front()), last = std::to_string(ids_.back());
  return has_no_gap_ ? "its ids are " + first + " to " + last
                     : "its ids are some of those from " + first + " to " + last;
}

}  // namespace folded

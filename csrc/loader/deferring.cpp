// How the walker counts values without reading them. `deferred.cpp` writes them later.
#include "loader/walker.h"

namespace folded {

void Walker::allow_deferring() {
  if (!field_.decodes() && field_.pair_keys.empty() && !objects_) deferring_ = Deferring::All;
}

void Walker::defer(Piece piece) {
  piece.first = column_.size();
  column_.skip_values(piece.count);
  if (piece.count == 0) return;
  if (pieces_.empty()) pieces_.reserve(8);
  pieces_.push_back(std::move(piece));
}

// A lazy container may hand out one list or array again and again, with new values each time.
void Walker::expect_other_code() {
  if (deferring_ != Deferring::All) return;
  if (!pieces_.empty()) throw MustReadAtOnce{};
  deferring_ = Deferring::ArrowOnly;
}

bool Walker::defers_lists() const {
  return deferring_ == Deferring::All && !filling_ &&
         (column_.dims() == kUnknown || column_.dims() == column_.leaf_depth());
}

Index Walker::defer_lists(py::handle list, Index start, const PlainTask& task) {
  Piece piece{task.level ? Piece::Form::Rows : Piece::Form::Leaves, list};
  piece.start = start;
  if (!task.level) {
    piece.count = task.count;
    defer(std::move(piece));
    return task.count;
  }
  // Between two pieces, reading and writing can be interrupted.
  constexpr Index kMost = 1 << 20;
  Index total = 0;
  piece.row = task.level->lists();
  const Index rows = piece.rows = task.level->push_while(
      std::min<Index>(task.count, UINT16_MAX), [&, items = task.items](Index at) {
        if (!is_list_or_tuple(items[at]) || total > kMost) return Index{-1};
        prefetch_successors(items[at], 1024);
        total += Py_SIZE(items[at]);
        return Index{Py_SIZE(items[at])};
      });
  piece.count = total;
  defer(std::move(piece));
  return rows;
}

bool Walker::defer_memory(Piece::Form form, py::handle owner, const void* data, DType dtype,
                          Index count, Index spare) {
  const bool is_fixed = form == Piece::Form::Fixed;
  if (deferring_ < (is_fixed ? Deferring::ArrowOnly : Deferring::All) || filling_) return false;
  // Checking a tensor again costs more than copying a few values twice, while those fit the cache.
  const bool is_costly = form == Piece::Form::Tensor && column_.bytes().size() < 1 << 18;
  if (count * column_.dtype()->size() < (is_costly ? 1 << 14 : 1 << 7)) return false;
  Piece piece{form, owner};
  piece.data = static_cast<const char*>(data);
  piece.dtype = dtype;
  piece.spare = spare;
  piece.count = count;
  defer(std::move(piece));
  return true;
}

}  // namespace folded

// How the walker counts values without reading them. `deferred.cpp` writes them later.
#include "loader/walker.h"

namespace folded {

void Walker::allow_deferring() {
  if (!field_.decodes() && field_.pair_keys.empty() && !objects_) deferring_ = Deferring::All;
}

void Walker::defer(Piece piece) {
  piece.first = column_.size();
  column_.skip_values(piece.count);
  if (piece.count > 0) pieces_.push_back(std::move(piece));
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
  Piece piece{task.level ? Piece::Form::Rows : Piece::Form::Leaves,
              py::reinterpret_borrow<py::object>(list)};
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
  const Index rows = piece.rows =
      task.level->push_while(std::min(task.count, kMost), [&, items = task.items](Index at) {
        if (!is_list_or_tuple(items[at]) || total > kMost) return Index{-1};
        prefetch_successors(items[at]);
        total += Py_SIZE(items[at]);
        return Index{Py_SIZE(items[at])};
      });
  piece.count = total;
  defer(std::move(piece));
  return rows;
}

// Checking an owner again costs more than copying a few values twice, while those fit the cache.
bool Walker::defer_memory(Piece::Form form, py::handle owner, const void* data, DType dtype,
                          Index count) {
  const Index least = column_.bytes().size() < 1 << 18 ? 1 << 14 : 1 << 8;
  const Deferring needed = form == Piece::Form::Fixed ? Deferring::ArrowOnly : Deferring::All;
  if (deferring_ < needed || filling_ || count * column_.dtype()->size() < least) return false;
  Piece piece{form, py::reinterpret_borrow<py::object>(owner), static_cast<const char*>(data),
              dtype};
  piece.count = count;
  defer(std::move(piece));
  return true;
}

}  // namespace folded

// Chunked Arrow data, and a choice of its rows. Neither copies a value.
#pragma once

#include <memory>

#include "arrow/type.h"

namespace folded::arrow {

// Adjacent rows of one chunk.
struct Run {
  Index chunk, begin, end;
};

// The rows of a table are structs; those of a column have the column's type.
class Table {
 public:
  // Takes all the stream's chunks, which outlive the stream.
  explicit Table(Stream& stream);
  Table(const Table&) = delete;

  const Type& type() const { return type_; }
  Index size() const { return starts_.back(); }
  Index chunks() const { return chunks_.size(); }
  const Data& chunk(Index at) const { return chunks_[at]; }
  // Negative rows count from the end.
  Run locate(Index row) const;
  // The value in a column of row numbers.
  Index row_number(Index row) const;

 private:
  Type type_;
  std::vector<Owned<Data>> chunks_;
  std::vector<Index> starts_ = {0};
};

class Rows {
 public:
  using Source = std::shared_ptr<Table>;

  // Row `i` is row `order[i]` of the table, if there is an `order`. Without `chosen`, takes all.
  Rows(Source table, const Table* order, const std::vector<Index>* chosen);

  const Table& table() const { return *table_; }
  const std::vector<Run>& runs() const { return runs_; }
  Index size() const { return size_; }

 private:
  void add(Run run);

  Source table_;
  std::vector<Run> runs_;
  Index size_ = 0;
};

}  // namespace folded::arrow

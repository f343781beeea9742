#include "arrow/table.h"

namespace folded::arrow {
namespace {

void check(Stream& stream, int code) {
  if (code == 0) return;
  const char* message = stream.get_last_error(&stream);
  throw std::runtime_error(std::string("reading Arrow data failed: ") +
                           (message ? message : std::strerror(code)));
}

Type type_of(Stream& stream) {
  Owned<Schema> schema;
  check(stream, stream.get_schema(&stream, &schema));
  return Type(schema);
}

}  // namespace

Table::Table(Stream& stream) : type_(type_of(stream)) {
  while (true) {
    Owned<Data> chunk;
    check(stream, stream.get_next(&stream, &chunk));
    if (!chunk.release) break;
    if (chunk.length == 0) continue;
    starts_.push_back(folded::add(size(), chunk.length));
    chunks_.push_back(std::move(chunk));
  }
}

Run Table::locate(Index row) const {
  if (row < -size() || row >= size()) {
    throw std::out_of_range("there is no row " + std::to_string(row) + " among " +
                            std::to_string(size()));
  }
  if (row < 0) row += size();
  const Index chunk = std::upper_bound(starts_.begin(), starts_.end(), row) - starts_.begin() - 1;
  return {chunk, row - starts_[chunk], row - starts_[chunk] + 1};
}

Index Table::row_number(Index row) const {
  if (type_.form != Type::Form::Number ||
      (type_.dtype != dtype_of<uint64_t>() && type_.dtype != dtype_of<int64_t>())) {
    throw std::invalid_argument("row numbers must be 64-bit integers");
  }
  const Run run = locate(row);
  const Data& numbers = chunks_[run.chunk];
  return element<Index>(numbers.buffers[1], numbers.offset + run.begin);
}

Rows::Rows(Source table, const Table* order, const std::vector<Index>* chosen)
    : table_(std::move(table)) {
  const auto add_row = [&](Index row) {
    add(table_->locate(order ? order->row_number(row) : row));
  };
  if (chosen) {
    runs_.reserve(chosen->size());
    for (Index row : *chosen) add_row(row);
  } else if (order) {
    for (Index row = 0; row < order->size(); ++row) add_row(row);
  } else {
    for (Index at = 0; at < table_->chunks(); ++at) add({at, 0, table_->chunk(at).length});
  }
}

void Rows::add(Run run) {
  size_ += run.end - run.begin;
  if (!runs_.empty() && runs_.back().chunk == run.chunk && runs_.back().end == run.begin) {
    runs_.back().end = run.end;
  } else {
    runs_.push_back(run);
  }
}

}  // namespace folded::arrow

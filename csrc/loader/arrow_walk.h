// The walk through Arrow data. It fills the column as the walk through its Python rows would.
#pragma once

#include "arrow/table.h"
#include "loader/walker.h"

namespace folded {

class ArrowWalk {
 public:
  // `rows` is a `loading.arrow.Rows`, which stands for a list at `place`.
  ArrowWalk(Walker& walker, py::handle rows, Walker::Stage stage);
  void read();
  // Estimates the size as `Walker::least_size` does, from the offsets at the ends of each run.
  double least_bytes();

 private:
  // One type on the way from the rows to the field's leaves.
  struct Step {
    const arrow::Type* type;
    Walker::Stage stage;
    // The child that leads on; in a struct of spans, the begins and the ends.
    int child = 0, ends = -1;
    // What the path picks from a list that is a row, or -1.
    Index position = -1;
  };
  using Data = arrow::Data;
  // A block is short enough for the stack, and long enough to make the cost of a call nothing.
  static constexpr Index kBlock = 512;

  static Fault damaged() { return {"has offsets outside its values: the Arrow data is damaged"}; }
  // Where the items of the lists from `begin` to `end` lie in their child.
  static std::pair<Index, Index> items_of(const arrow::Type& type, const Data& lists, Index begin,
                                          Index end);

  bool plan_route();
  bool is_readable(const arrow::Type& leaves) const;
  int find_key(const arrow::Type& record, size_t& step) const;
  bool plan_pairs(Step& step);
  void read_in_python();
  void fix_depth();
  template <class Function>
  void descend(arrow::Run run, Function&& function) const;
  void prefetch() const;

  void visit(const Step* step, const Data& data, Index begin, Index end);
  void visit_lists(const Step* step, const Data& lists, Index begin, Index end);
  void visit_rows(const Step* step, const Data& rows, Index begin, Index end);
  void visit_decoded(const Step& step, const Data& leaves, Index begin, Index end);
  template <class Wide, class Decode, class Visit>
  void decode(const Step& step, Index begin, Index end, Decode decode_one, Visit visit_one);
  void visit_numbers(const Step& step, const Data& numbers, Index begin, Index end);
  void visit_pairs(const Step& step, const Data& structs, Index item);
  void visit_pair(const Step (&steps)[2], const Data* const (&data)[2], Index begin, Index end);
  void add_values(const void* values, DType dtype, Index begin, Index count);

  Walker& walker_;
  Column& column_;
  const py::handle object_;
  const arrow::Rows& rows_;
  const Walker::Stage stage_;
  std::vector<Step> route_;
  // What the leaves count as, and the sizes that the type gives to the lists around them.
  DType counts_as_{};
  Shape shape_;
  // The item being read, in the innermost array: a fault gets its path from it.
  Index at_ = 0;
};

}  // namespace folded

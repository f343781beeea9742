// The walk through Arrow data. It fills the column as the walk through its Python rows would.
#pragma once

#include "arrow/table.h"
#include "loader/walker.h"

namespace folded {

class ArrowWalk {
 public:
  // `rows` is a `foldedtensor.arrow.Rows`, which stands for a list at `place`.
  ArrowWalk(Walker& walker, py::handle rows, Walker::Place place);
  void read();
  // As `Walker::least_size`, from the offsets at the ends of each run.
  double least_bytes();

 private:
  // One type on the way from the rows to the field's leaves.
  struct Step {
    const arrow::Type* type;
    Walker::Place place;
    // The child that leads on; in a struct of spans, the begins and the ends.
    int child = 0, ends = -1;
  };
  using Data = arrow::Data;

  bool plan_route();
  bool plan_pairs(Step& step);
  void read_in_python();
  void fix_depth();

  void visit(const Step* step, const Data& data, Index begin, Index end);
  void visit_lists(const Step* step, const Data& lists, Index begin, Index end);
  void visit_numbers(const Step& step, const Data& numbers, Index begin, Index end);
  void visit_pairs(const Step& step, const Data& structs, Index item);
  void visit_pair(const Step (&steps)[2], const Data* const (&data)[2], Index begin, Index end);
  void add_values(const void* values, DType dtype, Index begin, Index count);

  Walker& walker_;
  Column& column_;
  const py::handle object_;
  const arrow::Rows& rows_;
  const Walker::Place place_;
  std::vector<Step> route_;
  // What the leaves count as, and the sizes that the type gives to the lists around them.
  DType counts_as_{};
  Shape shape_;
  // The item being read, in the innermost array: a fault gets its path from it.
  Index at_ = 0;
};

}  // namespace folded

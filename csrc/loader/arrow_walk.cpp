#include "loader/arrow_walk.h"

namespace folded {
namespace {

using Form = arrow::Type::Form;

int find(const arrow::Type& type, py::handle key) {
  return PyUnicode_Check(key.ptr()) ? type.find(key.cast<std::string>()) : -1;
}

}  // namespace

std::pair<Index, Index> ArrowWalk::items_of(const arrow::Type& type, const Data& lists, Index begin,
                                            Index end) {
  if (end > lists.length) throw damaged();
  const auto [first, last] =
      type.with_offsets(lists, [&](auto offset) { return std::pair(offset(begin), offset(end)); });
  if (first < 0 || last < first || last > lists.children[0]->length) throw damaged();
  return {first, last};
}

ArrowWalk::ArrowWalk(Walker& walker, py::handle rows, Walker::Stage stage)
    : walker_(walker),
      column_(walker.column()),
      object_(rows),
      rows_(rows.cast<const arrow::Rows&>()),
      stage_(stage) {}

// Calls `function(step, data, begin, end)` for the lists on the way to a run's leaves, and for
// those leaves. It stops at rows of which only some values count.
template <class Function>
void ArrowWalk::descend(arrow::Run run, Function&& function) const {
  auto [chunk, begin, end] = run;
  const Data* data = &rows_.table().chunk(chunk);
  const Step* step = route_.data();
  for (; step != &route_.back() && step->position < 0 && !walker_.is_span(step->stage); ++step) {
    if (step->type->form == Form::List) {
      function(*step, *data, begin, end);
      std::tie(begin, end) = items_of(*step->type, *data, begin, end);
    } else {
      begin += data->offset;
      end += data->offset;
    }
    data = data->children[step->child];
  }
  function(*step, *data, begin, end);
}

void ArrowWalk::read() {
  if (!plan_route() || walker_.objects()) return read_in_python();
  prefetch();
  column_.observe(counts_as_);
  column_.add_lists(stage_.depth, rows_.size(), 1, true);
  const Index sample = stage_.depth == 0 && rows_.runs().size() >= 16 ? rows_.runs().size() / 8 : 0;
  Index place = 0, done = 0;
  for (const arrow::Run& run : rows_.runs()) {
    const Index before = column_.weight();
    try {
      visit(route_.data(), rows_.table().chunk(run.chunk), run.begin, run.end);
    } catch (Fault& fault) {
      fault.inside(place + at_ - run.begin);
      throw;
    }
    place += run.end - run.begin;
    if (++done == sample) column_.expect_growth(1.2 * rows_.size() / place);
    walker_.check_interrupt(run.end - run.begin + column_.weight() - before);
  }
  fix_depth();
  column_.suggest(counts_as_, stage_.depth + 1, shape_);
  column_.expect_value(stage_.depth + 1 + shape_.size());
}

double ArrowWalk::least_bytes() {
  plan_route();
  double bytes = 0;
  for (const arrow::Run& run : rows_.runs()) {
    descend(run, [&](const Step& step, const Data&, Index begin, Index end) {
      const bool is_list = step.type->form == Form::List && &step != &route_.back();
      bytes += double(end - begin) * (is_list ? 1 : walker_.value_bytes());
    });
  }
  return bytes;
}

// Shuffled rows lie far apart. Asked for together, they come in about the time that one takes.
void ArrowWalk::prefetch() const {
  if (rows_.runs().size() > 1024) return;
  try {
    for (const arrow::Run& run : rows_.runs()) {
      descend(run, [](const Step& step, const Data& data, Index begin, Index end) {
        if (step.type->form != Form::Number) return;
        const Index size = step.type->dtype.size(), bytes = std::min<Index>(end - begin, 64) * size;
        for (Index at = 0; step.type->dtype.kind != Kind::Bool && at < bytes; at += 64) {
          prefetch_successors(data.buffers[1], (data.offset + begin) * size + at);
        }
      });
    }
  } catch (const Fault&) {
    // The reading will come to it, and knows its path.
  }
}

// Follows the field's keys through the type, and returns whether they lead to numbers.
bool ArrowWalk::plan_route() {
  route_.reserve(8);
  route_.push_back({&rows_.table().type(), stage_.inner()});
  while (true) {
    Step& step = route_.back();
    const arrow::Type& type = *step.type;
    Walker::Stage next = step.stage;
    if (type.form == Form::List) {
      size_t ignored = next.step;
      step.position = walker_.position_at(next);
      if (step.position >= 0 && find_key(type.children[0], ignored) < 0) {
        ++next.step;
      } else {
        step.position = -1;
        shape_.push_back(walker_.is_span(next) ? std::min<Index>(type.width, 2) : type.width);
        next = next.inner();
      }
    } else if (type.form != Form::Struct) {
      const Kind kind = type.dtype.kind;
      counts_as_ = kind == Kind::Bool    ? type.dtype
                   : kind == Kind::Float ? walker_.default_float_
                                         : dtype_of<int64_t>();
      return is_readable(type) && walker_.at_leaves(step.stage);
    } else if (walker_.at_leaves(step.stage)) {
      return plan_pairs(step);
    } else if ((step.child = find_key(type, next.step)) < 0) {
      return false;
    }
    route_.push_back({&type.children[step.child], next});
  }
}

// Leaves of any other type go through Python, which reads them or says what is wrong with them.
bool ArrowWalk::is_readable(const arrow::Type& leaves) const {
  if (walker_.field_.unit) return leaves.form == Form::Time;
  if (!walker_.field_.vocabulary) return leaves.form == Form::Number;
  const DType dtype = leaves.dtype;
  const bool holds_ids = dtype.kind == Kind::Int || (dtype.kind == Kind::UInt && dtype.bits < 64);
  return leaves.form == Form::String || leaves.form == Form::Dictionary ||
         (leaves.form == Form::Number && holds_ids);
}

// As `Walker::follow_key`: the child under the next keys of the path, or -1.
int ArrowWalk::find_key(const arrow::Type& record, size_t& step) const {
  const py::tuple keys = walker_.field_.keys[step];
  for (size_t parts = keys.size(); record.form == Form::Struct && parts > 0; --parts) {
    if (const int child = find(record, keys[parts - 1]); child >= 0) {
      step = std::min(step + parts, walker_.steps_);
      return child;
    }
  }
  return -1;
}

// A struct of two numbers is one pair; a struct of two lists is a list of pairs.
bool ArrowWalk::plan_pairs(Step& step) {
  const py::tuple& keys = walker_.field_.pair_keys;
  const int lists = column_.dims() - step.stage.depth;
  if (keys.empty() || lists < 0 || lists > 1) return false;
  step.child = find(*step.type, keys[0]);
  step.ends = find(*step.type, keys[1]);
  for (int child : {step.child, step.ends}) {
    if (child < 0) return false;
    const arrow::Type* type = &step.type->children[child];
    if (lists && type->form != Form::List) return false;
    if (!is_readable(lists ? type->children[0] : *type)) return false;
  }
  counts_as_ = dtype_of<int64_t>();
  shape_.resize(shape_.size() + lists);
  shape_.push_back(2);
  return true;
}

// Objects have to be made anyway, so pyarrow makes them: those of one column.
void ArrowWalk::read_in_python() {
  const Step &first = route_.front(), &last = route_.back();
  const bool has_leaves = walker_.at_leaves(last.stage);
  const Form form = last.type->form;
  if (has_leaves && (form == Form::String || form == Form::Time || form == Form::Bytes)) {
    walker_.expect_objects();
  }
  const bool by_key = first.type->form == Form::Struct && !walker_.at_leaves(first.stage);
  const py::object keys = by_key ? py::object(walker_.field_.keys[stage_.step]) : py::none();
  walker_.visit(object_.attr("in_python")(keys), stage_);
  if (has_leaves) fix_depth();
}

void ArrowWalk::fix_depth() { column_.mark_dim(stage_.depth + shape_.size()); }

void ArrowWalk::visit(const Step* step, const Data& data, Index begin, Index end) {
  if (begin < 0 || end > data.length) throw damaged();
  while (begin < end) {
    const Index null = arrow::next_null(data, begin, end);
    at_ = begin;
    if (null == begin) {
      walker_.visit_missing(step->stage, "is None");
      ++begin;
      continue;
    }
    if (step->type->form != Form::List && step->type->form != Form::Struct) {
      walker_.field_.decodes() ? visit_decoded(*step, data, begin, null)
                               : visit_numbers(*step, data, begin, null);
    } else if (step->position >= 0) {
      visit_rows(step, data, begin, null);
    } else if (step->type->form == Form::List) {
      visit_lists(step, data, begin, null);
    } else if (step->ends >= 0) {
      for (Index item = begin; item < null; ++item) visit_pairs(*step, data, item);
    } else {
      try {
        visit(step + 1, *data.children[step->child], data.offset + begin, data.offset + null);
      } catch (const Fault&) {
        at_ -= data.offset;
        throw;
      }
    }
    begin = null;
  }
}

// The items of adjacent lists are adjacent, so they are read together.
void ArrowWalk::visit_lists(const Step* step, const Data& lists, Index begin, Index end) {
  const int depth = step->stage.depth;
  const Data& items = *lists.children[0];
  const std::pair<Index, Index> inside = items_of(*step->type, lists, begin, end);
  // Lists of a fixed width need no buffer, so there can be any number of them.
  require_memory(end - begin);
  walker_.work_ += end - begin;
  step->type->with_offsets(lists, [&](auto offset) {
    for (Index at = walker_.is_span(step->stage) ? begin : end; at < end; ++at) {
      if (offset(at + 1) - offset(at) > 2) return visit_rows(step, lists, begin, end);
    }
    Level& level = column_.open_level(depth, true);
    if (column_.must_be_even(depth)) {
      for (; at_ < end; ++at_) {
        const auto [first, last] = items_of(*step->type, lists, at_, at_ + 1);
        column_.add_lists(depth, last - first, 1, true);
      }
      at_ = begin;
    } else if (!level.push_offsets(offset, begin, end)) {
      throw damaged();
    }
    try {
      visit(step + 1, items, inside.first, inside.second);
    } catch (Fault& fault) {
      Index parent = begin;
      while (parent + 1 < end && offset(parent + 1) <= at_) ++parent;
      fault.inside(at_ - offset(parent));
      at_ = parent;
      throw;
    }
  });
}

// Reads the value at a position of each row, or else the two bounds that each row starts with.
void ArrowWalk::visit_rows(const Step* step, const Data& rows, Index begin, Index end) {
  require_memory(end - begin);
  const Data& values = *rows.children[0];
  for (Index row = begin; row < end; ++row) {
    try {
      const auto [first, last] = items_of(*step->type, rows, row, row + 1);
      if (step->position >= last - first) {
        walker_.visit_short_row(last - first, step->stage);
      } else if (step->position >= 0) {
        visit(step + 1, values, first + step->position, first + step->position + 1);
      } else {
        const Index bounds = std::min<Index>(last - first, 2);
        column_.add_lists(step->stage.depth, bounds, 1, true);
        for (Index at = first; at < first + bounds; ++at) {
          at_place(at - first, [&] { visit(step + 1, values, at, at + 1); });
        }
      }
    } catch (const Fault&) {
      at_ = row;
      throw;
    }
  }
}

void ArrowWalk::visit_numbers(const Step& step, const Data& numbers, Index begin, Index end) {
  column_.expect_value(step.stage.depth);
  const DType dtype = step.type->dtype;
  const auto* values = static_cast<const char*>(numbers.buffers[1]);
  if (dtype.kind != Kind::Bool) {
    values += (numbers.offset + begin) * dtype.size();
    // Arrow data inside a list may come from a stream, which could not be read again.
    if (stage_.depth == 0 && walker_.defer_memory(Piece::Form::Fixed, object_, values, dtype,
                                                  end - begin, numbers.length - end))
      return;
    return add_values(values, dtype, begin, end - begin);
  }
  for (Bool bytes[kBlock]; begin < end; begin += kBlock) {
    const Index count = std::min(kBlock, end - begin);
    for (Index i = 0; i < count; ++i)
      bytes[i].byte = arrow::bit(values, numbers.offset + begin + i);
    add_values(bytes, dtype, begin, count);
  }
}

void ArrowWalk::add_values(const void* values, DType dtype, Index begin, Index count) {
  const Loss loss = column_.add_values(values, dtype, count);
  if (loss == Loss::None) return;
  at_ = begin + count;
  throw Fault{"is " + explain(describe_value(values, dtype, count), loss, *column_.dtype())};
}

void ArrowWalk::visit_pairs(const Step& step, const Data& structs, Index item) {
  const arrow::Type* types[] = {&step.type->children[step.child], &step.type->children[step.ends]};
  const Data* data[] = {structs.children[step.child], structs.children[step.ends]};
  const Index at = structs.offset + item;
  const Walker::Stage inner = step.stage.inner();
  try {
    if (types[0]->form != Form::List) {
      return visit_pair({{types[0], inner}, {types[1], inner}}, data, at, at);
    }
    Index starts[2], counts[2];
    int nulls = 0;
    for (int side : {0, 1}) {
      const auto [first, last] = items_of(*types[side], *data[side], at, at + 1);
      starts[side] = first;
      counts[side] = last - first;
      nulls += arrow::next_null(*data[side], at, at + 1) == at;
    }
    if (nulls == 2) return walker_.visit_missing(step.stage, "is None");
    if (nulls == 1) throw Fault{"is one span, but a list is expected"};
    walker_.open_pairs(counts[0], counts[1], step.stage);
    for (Index place = 0; place < counts[0]; ++place) {
      at_place(place, [&] {
        visit_pair(
            {{&types[0]->children[0], inner.inner()}, {&types[1]->children[0], inner.inner()}},
            {data[0]->children[0], data[1]->children[0]}, starts[0] + place, starts[1] + place);
      });
    }
  } catch (const Fault&) {
    at_ = item;
    throw;
  }
}

void ArrowWalk::visit_pair(const Step (&steps)[2], const Data* const (&data)[2], Index begin,
                           Index end) {
  const Walker::Stage stage{steps[0].stage.depth - 1, steps[0].stage.step};
  const auto is_null = [](const Data& bounds, Index at) {
    return at >= 0 && at < bounds.length && arrow::next_null(bounds, at, at + 1) == at;
  };
  if (is_null(*data[0], begin) && is_null(*data[1], end)) {
    return walker_.visit_missing(stage, "is None");
  }
  column_.add_lists(stage.depth, 2, 1, true);
  at_place(0, [&] { visit(&steps[0], *data[0], begin, begin + 1); });
  at_place(1, [&] { visit(&steps[1], *data[1], end, end + 1); });
}

}  // namespace folded

// How the walk through Arrow data reads the leaves of a field that has a vocabulary or a unit.
#include "loader/arrow_walk.h"

namespace folded {

// `decode_one(at, value)` takes the usual leaves. `visit_one(at)` gives any other to the walker.
template <class Wide, class Decode, class Visit>
void ArrowWalk::decode(const Step& step, Index begin, Index end, Decode decode_one,
                       Visit visit_one) {
  for (Wide values[kBlock]; begin < end;) {
    const Index most = std::min(kBlock, end - begin);
    Index count = 0;
    while (count < most && decode_one(begin + count, values[count])) ++count;
    if (count > 0) {
      at_ = begin;
      column_.expect_value(step.stage.depth);
      add_values(values, dtype_of<Wide>(), begin, count);
    }
    at_ = begin += count;
    if (count < most) visit_one(begin++);
  }
}

void ArrowWalk::visit_decoded(const Step& step, const Data& leaves, Index begin, Index end) {
  using Form = arrow::Type::Form;
  const arrow::Type& type = *step.type;
  const Vocabulary* vocabulary = walker_.field_.vocabulary ? &*walker_.field_.vocabulary : nullptr;
  const auto with_integers = [&](auto function) {
    with_type_among<int64_t, int32_t, int16_t, int8_t, uint64_t, uint32_t, uint16_t, uint8_t>(
        type.dtype, [&](auto integer) {
          function([values = leaves.buffers[1], offset = leaves.offset](Index at) {
            return Index(arrow::element<decltype(integer)>(values, offset + at));
          });
        });
  };
  // `entry_of(at)` is the number of a leaf's string.
  const auto read_strings = [&](const arrow::Type& of_strings, const Data& strings, auto entry_of) {
    const auto has = [&](Index entry) { return entry >= 0 && entry < strings.length; };
    const auto is_null = [&](Index entry) {
      return arrow::next_null(strings, entry, entry + 1) == entry;
    };
    of_strings.with_strings(strings, [&](auto text_of) {
      const auto id_of = [&](Index at, int64_t& id) {
        const Index entry = entry_of(at);
        std::string_view text;
        return has(entry) && !is_null(entry) && text_of(entry, text) && vocabulary->find(text, id);
      };
      decode<int64_t>(step, begin, end, id_of, [&](Index at) {
        const Index entry = entry_of(at);
        if (has(entry) && is_null(entry)) return walker_.visit_missing(step.stage, "is None");
        std::string_view text;
        if (!has(entry) || !text_of(entry, text)) throw damaged();
        walker_.add_text(text, step.stage);
      });
    });
  };

  if (type.form == Form::String) return read_strings(type, leaves, [](Index at) { return at; });
  with_integers([&](auto integer_at) {
    if (type.form == Form::Dictionary) {
      return read_strings(type.children[0], *leaves.dictionary, integer_at);
    }
    if (vocabulary) {
      return decode<int64_t>(
          step, begin, end,
          [&](Index at, int64_t& id) { return vocabulary->accepts(id = integer_at(at)); },
          [&](Index at) { walker_.add_id(integer_at(at), step.stage); });
    }
    const auto time_at = [&](Index at) {
      return Time{integer_at(at), type.nanoseconds_per_tick, type.time_kind};
    };
    // pyarrow gives the least integer to pandas, for which it is NaT.
    const auto count_of = [&](Index at, auto& count) {
      return integer_at(at) != kNaT && walker_.clock_->count(time_at(at), count);
    };
    const auto visit_one = [&](Index at) {
      integer_at(at) == kNaT ? walker_.visit_missing(step.stage, "is NaT")
                             : walker_.add_time(time_at(at), step.stage);
    };
    walker_.counts_fractions() ? decode<double>(step, begin, end, count_of, visit_one)
                               : decode<int64_t>(step, begin, end, count_of, visit_one);
  });
}

}  // namespace folded

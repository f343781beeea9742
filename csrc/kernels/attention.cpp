// Attention inside each sequence, block by block, so that no matrix of all its weights exists.
//
// A block of weights has one row per key, and its queries lie along the vectors. A softmax then
// needs no sum across a vector, however short the sequence is.
#include "kernels/math.h"
#include "kernels/matmul.h"

namespace folded {
namespace {

// A tensor of shape (leaf, head * width).
template <class T>
struct Heads {
  T* data;
  Index stride, width;

  Heads(const View& view, Index leaves, Index heads) : data(view.as<T>()) {
    if (view.dtype != dtype_of<T>() || view.features({leaves}).size() != 1 ||
        view.shape[1] % heads) {
      throw std::invalid_argument("an operand of attention has the wrong shape or dtype");
    }
    stride = RowReader(view, {leaves}).stride();
    width = view.shape[1] / heads;
  }
  T* at(Index leaf, Index head) const { return data + leaf * stride + head * width; }

  // Asks for the rows of a head in advance. The processor does not foresee such short, spaced
  // reads, and waiting for them would take most of the time of a short sequence.
  void fetch(Index leaf, Index count, Index head) const {
    for (const T* row = at(leaf, head); count--; row += stride) {
      for (Index i = 0; i < width; i += 64 / sizeof(T)) __builtin_prefetch(row + i, 0, 2);
    }
    // GCC would remove a function that only prefetches, as having no effect.
    asm volatile("");
  }
};

template <class T>
struct Operands {
  Heads<T> query, key, value, result, logs;
  // Only the backward has these.
  std::optional<Heads<T>> grad = {}, to_query = {}, to_key = {}, to_value = {};
};

inline uint32_t scramble(uint32_t x) {
  x = (x ^ x >> 16) * 0x21F0AAAD;
  x = (x ^ x >> 15) * 0x735A2D97;
  return x ^ x >> 15;
}

// Works on one sequence and one key head at a time, on copies whose rows are whole vectors.
template <class T, int kBytes>
class Worker {
  using Matrices = SmallMatrices<T, kBytes>;
  static constexpr Index kLanes = Matrices::kLanes, kQueries = 256 / sizeof(T), kKeys = 64;

 public:
  Worker(const Attention& on, const Operands<T>& tensors, Index most_keys)
      : on_(on),
        tensors_(tensors),
        width_(round_up(tensors.key.width, kLanes)),
        value_width_(round_up(tensors.value.width, kLanes)),
        threshold_(on.dropout * 0xFFFFFFFF),
        survivor_(on.dropout < 1 ? 1 / (1 - on.dropout) : 0) {
    const Index keys = round_up(most_keys, Matrices::kRows), twice = tensors.grad ? 2 : 1;
    const Index both = add(width_, value_width_);
    memory_.emplace(dtype_of<T>(),
                    Shape{add(multiply(both, keys * twice + 3 * kQueries), 2 * kKeys * kQueries)});
    T* next = memory_->template as<T>();
    std::fill_n(next, memory_->shape[0], 0);
    const auto take = [&](Index count) { return std::exchange(next, next + count); };
    keys_ = take(keys * width_), values_ = take(keys * value_width_);
    to_keys_ = take(keys * width_ * (twice - 1)),
    to_values_ = take(keys * value_width_ * (twice - 1));
    queries_ = take(kQueries * width_), query_columns_ = take(kQueries * width_);
    grads_ = take(kQueries * value_width_), grad_columns_ = take(kQueries * value_width_);
    sums_ = take(kQueries * both);
    weights_ = take(kKeys * kQueries), slopes_ = take(kKeys * kQueries);
  }

  template <bool kBackward>
  void run(Index task) {
    const Index sequence = task / on_.key_heads, key_head = task % on_.key_heads;
    plan_fetches(task + 1);
    const Index first_key = on_.keys.begins()[sequence],
                keys = on_.keys.ends()[sequence] - first_key;
    const Index begin = on_.queries.begins()[sequence], end = on_.queries.ends()[sequence];
    read(keys_, width_, tensors_.key, first_key, keys, key_head);
    read(values_, value_width_, tensors_.value, first_key, keys, key_head);
    if (kBackward) {
      std::fill_n(to_keys_, keys * width_, 0);
      std::fill_n(to_values_, keys * value_width_, 0);
    }
    const Index sharing = on_.heads / on_.key_heads;
    for (Index head = key_head * sharing; head < (key_head + 1) * sharing; ++head) {
      for (Index leaf = begin; leaf < end; leaf += kQueries) {
        const Index count = std::min(kQueries, end - leaf), place = leaf - begin;
        const Block block{leaf,
                          head,
                          place,
                          count,
                          round_up(count, kLanes),
                          on_.causal ? std::min(keys, place + count) : keys};
        start(block);
        kBackward ? backward(block) : forward(block);
        next_keys_ = next_queries_ = {};
      }
    }
    if (kBackward) {
      write(*tensors_.to_key, first_key, keys, key_head, to_keys_, width_);
      write(*tensors_.to_value, first_key, keys, key_head, to_values_, value_width_);
    }
  }

 private:
  struct Rows {
    Index leaf, count, head;
  };

  // Some queries of one head.
  struct Block {
    Index leaf, head, place, count;
    // The count, in whole vectors. What the spare lanes compute is never read.
    Index lanes;
    // How many keys they can see.
    Index keys;
  };

  static void read(T* out, Index width, const Heads<T>& in, Index leaf, Index count, Index head,
                   T factor = 1) {
    for (Index at = 0; at < count; ++at) {
      Matrices::copy(out + at * width, in.at(leaf + at, head), in.width, factor);
    }
  }

  static void write(const Heads<T>& out, Index leaf, Index count, Index head, const T* in,
                    Index width, T factor = 1) {
    for (Index at = 0; at < count; ++at) {
      Matrices::copy(out.at(leaf + at, head), in + at * width, out.width, factor);
    }
  }

  void plan_fetches(Index task) {
    const Index sequence = task / on_.key_heads, head = task % on_.key_heads;
    if (sequence == on_.queries.count()) return;
    const auto rows = [=](const Ranges& of, Index own_head) {
      const Index leaf = of.begins()[sequence];
      return Rows{leaf, std::min(of.ends()[sequence] - leaf, kKeys), own_head};
    };
    next_keys_ = rows(on_.keys, head);
    next_queries_ = rows(on_.queries, head * (on_.heads / on_.key_heads));
  }

  // The calls are spread over a task, so that the memory works while it computes.
  static void fetch(const Heads<T>& tensor, const Rows& rows) {
    tensor.fetch(rows.leaf, rows.count, rows.head);
  }

  void start(const Block& block) {
    read(queries_, width_, tensors_.query, block.leaf, block.count, block.head, on_.scale);
    fetch(tensors_.key, next_keys_);
    Matrices::transpose(query_columns_, queries_, block.lanes, width_);
    for (Index at = 0; on_.dropout && at < block.count; ++at) {
      const uint64_t number = on_.seed + (block.leaf + at) * on_.heads + block.head;
      streams_[at] = scramble(number ^ scramble(number >> 32));
    }
  }

  // Writes the scores of `count` keys from `first` on.
  void score(const Block& block, Index first, Index count) {
    if (!first) fetch(tensors_.value, next_keys_);
    Matrices::template multiply<false>(weights_, {keys_ + first * width_, width_, 1},
                                       query_columns_, count, tensors_.key.width, block.lanes);
    for (Index key = std::max(first, block.place); on_.causal && key < first + count; ++key) {
      T* const row = weights_ + (key - first) * block.lanes;
      const int earlier = key - block.place;
      for (int at = 0; at < block.lanes; at += kLanes) {
        FOLDED_LANES(i, kLanes) {
          row[at + i] = at + int(i) < earlier ? -std::numeric_limits<T>::infinity() : row[at + i];
        }
      }
    }
  }

  void drop_out(T* cells, const Block& block, Index first, Index count) const {
    const uint32_t threshold = threshold_;
    const T survivor = survivor_;
    for (Index key = first; on_.dropout && key < first + count; ++key) {
      const uint32_t own = scramble(key + 1);
      for (Index at = 0; at < block.lanes; at += kLanes, cells += kLanes) {
        FOLDED_LANES(i, kLanes) {
          cells[i] *= scramble(streams_[at + i] ^ own) >= threshold ? survivor : 0;
        }
      }
    }
  }

  void forward(const Block& block) {
    const Index lanes = block.lanes;
    // For each query: its largest score so far, the sum of its weights relative to that score, and
    // the factor by which the latest keys shrank the earlier weights.
    T peaks[kQueries], totals[kQueries], shrinks[kQueries];
    std::fill_n(peaks, kQueries, std::numeric_limits<T>::lowest());
    std::fill_n(totals, kQueries, 0);
    std::fill_n(sums_, block.count * value_width_, 0);
    for (Index first = 0; first < block.keys; first += kKeys) {
      const Index count = std::min(kKeys, block.keys - first);
      score(block, first, count);
      if (!first) fetch(tensors_.query, next_queries_);
      for (Index at = 0; at < lanes; at += kLanes) {
        using Vector = typename Matrices::Vector;
        Vector highest = *reinterpret_cast<Vector*>(peaks + at), added = {};
        for (Index key = 0; key < count; ++key) {
          const Vector scores = *reinterpret_cast<Vector*>(weights_ + key * lanes + at);
          highest = scores > highest ? scores : highest;
        }
        T peak[kLanes];
        *reinterpret_cast<Vector*>(peak) = highest;
        for (Index key = 0; key < count; ++key) {
          T* const row = weights_ + key * lanes + at;
          FOLDED_LANES(i, kLanes) row[i] = exponential(row[i] - peak[i]);
          added += *reinterpret_cast<Vector*>(row);
        }
        FOLDED_LANES(i, kLanes) {
          shrinks[at + i] = exponential(peaks[at + i] - peak[i]);
          totals[at + i] *= shrinks[at + i];
          peaks[at + i] = peak[i];
        }
        *reinterpret_cast<Vector*>(totals + at) += added;
      }
      for (Index at = 0; first && at < block.count; ++at) {
        T* const row = sums_ + at * value_width_;
        Matrices::copy(row, row, value_width_, shrinks[at]);
      }
      drop_out(weights_, block, first, count);
      if (!first) fetch(tensors_.result, next_queries_);
      Matrices::template multiply<true>(sums_, {weights_, 1, lanes}, values_ + first * value_width_,
                                        block.count, count, value_width_);
    }
    for (Index at = 0; at < lanes; at += kLanes) {
      FOLDED_LANES(i, kLanes) {
        // A query without any weight gets 0.
        const T total = totals[at + i] == 0 ? 1 : totals[at + i];
        peaks[at + i] += logarithm(total);
        totals[at + i] = 1 / total;
      }
    }
    for (Index at = 0; at < block.count; ++at) {
      write(tensors_.result, block.leaf + at, 1, block.head, sums_ + at * value_width_, 0,
            totals[at]);
      *tensors_.logs.at(block.leaf + at, block.head) = peaks[at];
    }
  }

  void backward(const Block& block) {
    const Index lanes = block.lanes;
    // The weighted mean of the slopes of a query's weights is its result times that result's
    // gradient.
    T logs[kQueries] = {}, means[kQueries] = {};
    read(grads_, value_width_, *tensors_.grad, block.leaf, block.count, block.head);
    Matrices::transpose(grad_columns_, grads_, lanes, value_width_);
    for (Index at = 0; at < block.count; ++at) {
      logs[at] = *tensors_.logs.at(block.leaf + at, block.head);
      means[at] = dot(grads_ + at * value_width_, tensors_.result.at(block.leaf + at, block.head),
                      tensors_.result.width);
    }
    std::fill_n(sums_, block.count * width_, 0);
    for (Index first = 0; first < block.keys; first += kKeys) {
      const Index count = std::min(kKeys, block.keys - first);
      score(block, first, count);
      if (!first) fetch(tensors_.query, next_queries_);
      Matrices::template multiply<false>(slopes_, {values_ + first * value_width_, value_width_, 1},
                                         grad_columns_, count, tensors_.value.width, lanes);
      drop_out(slopes_, block, first, count);
      if (!first) fetch(*tensors_.grad, next_queries_);
      for (Index key = 0; key < count; ++key) {
        for (Index at = 0; at < lanes; at += kLanes) {
          T *const weights = weights_ + key * lanes + at, *const slopes =
                                                              slopes_ + key * lanes + at;
          FOLDED_LANES(i, kLanes) {
            weights[i] = exponential(weights[i] - logs[at + i]);
            slopes[i] = weights[i] * (slopes[i] - means[at + i]);
          }
        }
      }
      drop_out(weights_, block, first, count);
      if (!first) fetch(tensors_.result, next_queries_);
      Matrices::template multiply<true>(to_values_ + first * value_width_, {weights_, lanes, 1},
                                        grads_, count, block.count, value_width_);
      if (!first) fetch(*tensors_.to_key, next_keys_), fetch(*tensors_.to_value, next_keys_);
      Matrices::template multiply<true>(to_keys_ + first * width_, {slopes_, lanes, 1}, queries_,
                                        count, block.count, width_);
      if (!first) fetch(*tensors_.to_query, next_queries_);
      Matrices::template multiply<true>(sums_, {slopes_, 1, lanes}, keys_ + first * width_,
                                        block.count, count, width_);
    }
    write(*tensors_.to_query, block.leaf, block.count, block.head, sums_, width_, on_.scale);
  }

  const Attention& on_;
  const Operands<T>& tensors_;
  const Index width_, value_width_;
  const uint32_t threshold_;
  const T survivor_;
  // The first rows of the next task, until they have been asked for.
  Rows next_keys_ = {}, next_queries_ = {};
  std::optional<Tensor> memory_;
  // One row per key of the sequence.
  T *keys_, *values_, *to_keys_, *to_values_;
  // One row, or one column, per query of the block. The queries are scaled.
  T *queries_, *query_columns_, *grads_, *grad_columns_, *sums_;
  // One row per key of the block.
  T *weights_, *slopes_;
  // For each query, what its random numbers start from.
  uint32_t streams_[kQueries] = {};
};

template <bool kBackward, class T>
void run_tasks(const Attention& on, const Operands<T>& tensors) {
  if (tensors.query.width != tensors.key.width || tensors.result.width != tensors.value.width ||
      tensors.logs.width != 1 || (kBackward && tensors.grad->width != tensors.value.width)) {
    throw std::invalid_argument("the operands of attention differ in width");
  }
  // A task is a sequence and a key head. Threads share the tasks by their number of weights.
  const Index sequences = on.queries.count();
  const auto length = [](const Ranges& of, Index at) { return of.ends()[at] - of.begins()[at]; };
  Offsets starts(add(multiply(sequences, on.key_heads), 1));
  starts[0] = 0;
  for (Index task = 0; task + 1 < starts.size(); ++task) {
    const Index at = task / on.key_heads;
    starts[task + 1] =
        add(starts[task], multiply(length(on.queries, at) + 16, length(on.keys, at) + 16));
  }
  const double bytes = double(starts.back()) * (on.heads / on.key_heads) * tensors.key.width / 2;
  run(starts.back(), bytes, on.threads, [&](Index from, Index to, auto vector_bytes) {
    const Index first = from ? parent_of(starts, from - 1) + 1 : 0;
    const Index end = to ? parent_of(starts, to - 1) + 1 : 0;
    Index most_keys = 0;
    for (Index task = first; task < end; ++task) {
      most_keys = std::max(most_keys, length(on.keys, task / on.key_heads));
    }
    Worker<T, vector_bytes> worker(on, tensors, most_keys);
    for (Index task = first; task < end; ++task) {
      worker.template run<kBackward>(task);
    }
  });
}

void check(const Attention& on) {
  if (!on.queries.is_partition() || !on.keys.is_partition() ||
      on.queries.count() != on.keys.count() || on.key_heads < 1 || on.heads < 1 ||
      on.heads % on.key_heads || !(on.dropout >= 0 && on.dropout <= 1)) {
    throw std::invalid_argument("the sequences, the heads or the dropout of attention are wrong");
  }
}

template <class T>
Operands<T> operands_of(const Attention& on, const View& result, const View& logs) {
  const Index queries = on.queries.leaves(), keys = on.keys.leaves();
  return {{on.query, queries, on.heads},
          {on.key, keys, on.key_heads},
          {on.value, keys, on.key_heads},
          {result, queries, on.heads},
          {logs, queries, on.heads}};
}

}  // namespace

std::vector<Tensor> attention(const Attention& on) {
  check(on);
  std::vector<Tensor> results;
  with_type_among<float, double>(on.query.dtype, [&](auto type) {
    using T = decltype(type);
    const Index width = Heads<T>(on.value, on.keys.leaves(), on.key_heads).width;
    results.emplace_back(on.query.dtype, Shape{on.queries.leaves(), multiply(on.heads, width)});
    results.emplace_back(on.query.dtype, Shape{on.queries.leaves(), on.heads});
    run_tasks<false>(on, operands_of<T>(on, results[0], results[1]));
  });
  return results;
}

std::vector<Tensor> attention_backward(const Attention& on, const View& result, const View& logs,
                                       const View& grad) {
  check(on);
  std::vector<Tensor> grads;
  for (const View* view : {&on.query, &on.key, &on.value})
    grads.emplace_back(view->dtype, view->shape);
  with_type_among<float, double>(on.query.dtype, [&](auto type) {
    Operands tensors = operands_of<decltype(type)>(on, result, logs);
    tensors.grad.emplace(grad, on.queries.leaves(), on.heads);
    tensors.to_query.emplace(grads[0], on.queries.leaves(), on.heads);
    tensors.to_key.emplace(grads[1], on.keys.leaves(), on.key_heads);
    tensors.to_value.emplace(grads[2], on.keys.leaves(), on.key_heads);
    run_tasks<true>(on, tensors);
  });
  return grads;
}

}  // namespace folded

#include "kernels/kernels.h"
#include "kernels/machine.h"

namespace folded {
namespace {

constexpr Index kLargestBlock = 128;

// A short run, or a short gap, is written as one block of constant size: the next write covers
// the excess, and no branch depends on the length.
template <Index kBlock>
struct Mover {
  const Placement &source, &target;
  const char* in;
  char* out;
  Index row;
  char padding[kBlock];
  bool pad_is_one_byte;

  // Both may write past what they are asked to, but not past `limit`.
  void copy(char* to, const char* from, Index bytes, char* limit, const char* in_limit) const {
    if (bytes <= kBlock && limit - to >= kBlock && in_limit - from >= kBlock) {
      std::memcpy(to, from, kBlock);
    } else {
      std::memcpy(to, from, bytes);
    }
  }
  void fill(char* at, char* end, char* limit) const {
    if (end - at > 8 * kBlock && pad_is_one_byte) return void(std::memset(at, *padding, end - at));
    do {
      if (limit - at < kBlock) return void(std::memcpy(at, padding, end - at));
      std::memcpy(at, padding, kBlock);
      at += kBlock;
    } while (at < end);
  }

  void operator()(Index leaf, Index end) const {
    const auto [first_cell, last_cell] = target.share(leaf, end);
    char *written = out + first_cell * row, *const limit = out + last_cell * row;
    const char* const in_limit = in + source.cells() * row;
    const auto write = [&](Index to, Index from, Index count) {
      fill(written, out + to * row, limit);
      copy(out + to * row, in + from * row, count * row, limit, in_limit);
      written = out + (to + count) * row;
    };
    if (target.is_dense()) {
      source.each_run(leaf, end, [&](Index from, Index first, Index count) {
        copy(out + first * row, in + from * row, count * row, limit, in_limit);
      });
      return;
    }
    if (source.is_dense()) {
      target.each_run(leaf, end, write);
    } else {
      Placement::Cursor reader(source);
      target.each_run(leaf, end, [&](Index to, Index first, Index count) {
        reader.each_stretch(first, first + count, [&](Index from, Index part, Index length) {
          write(to + part - first, from, length);
        });
      });
    }
    fill(written, limit, limit);
  }
};

template <Index kBlock>
void move_blocks(const View& data, const Placement& source, const Placement& target, Index row,
                 std::string_view pad, int threads, char* out) {
  Mover<kBlock> mover{source, target, data.data, out, row, {}, true};
  if (!pad.empty()) {
    for (Index at = 0; at < kBlock; at += pad.size()) pad.copy(mover.padding + at, pad.size());
    mover.pad_is_one_byte = pad.find_first_not_of(pad[0]) == pad.npos;
  }
  // Rows that were just written are in this core's cache, so a copy gains from threads only late.
  run(target.leaves(), double(target.cells() + target.leaves()) * row / 16, threads, mover);
}

}  // namespace

Tensor move_rows(const View& data, const Placement& source, const Placement& target,
                 std::string_view pad, int threads) {
  if (source.leaves() != target.leaves()) {
    throw std::invalid_argument("the two layouts have different numbers of leaves");
  }
  if (!pad.empty() && (Index(pad.size()) != data.dtype.size() || 32 % pad.size())) {
    throw std::invalid_argument("the pad value is of another dtype");
  }
  const Shape features = data.features(source.shape());
  Tensor result(data.dtype, joined(target.shape(), features));
  if (product(result.shape) == 0) return result;

  const Index row = product(features) * data.dtype.size();
  const bool narrow = std::min(source.shape().back(), target.shape().back()) * row <= 32;
  const auto move = narrow ? move_blocks<32> : move_blocks<kLargestBlock>;
  move(data, source, target, row, pad, threads, result.data);
  return result;
}

}  // namespace folded

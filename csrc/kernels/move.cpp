#include "kernels/kernels.h"
#include "kernels/machine.h"

namespace folded {
namespace {

// Short runs are copied and padded as one block of this size, whatever their length: the excess
// is overwritten by the next run, and no branch depends on the data.
constexpr Index kBlock = 64;

struct Padding {
  char block[kBlock] = {};
  bool one_byte = true;

  Padding(std::string_view element, DType dtype) {
    if (element.empty()) return;
    if (Index(element.size()) != dtype.size() || kBlock % dtype.size()) {
      throw std::invalid_argument("the pad value is of another dtype");
    }
    for (Index at = 0; at < kBlock; at += dtype.size()) element.copy(block + at, dtype.size());
    one_byte = element.find_first_not_of(element[0]) == element.npos;
  }

  // May write past `end`, but not past `limit`.
  void fill(char* at, char* end, char* limit) const {
    if (end - at > 4 * kBlock && one_byte) return void(std::memset(at, block[0], end - at));
    do {
      if (limit - at < kBlock) return void(std::memcpy(at, block, end - at));
      std::memcpy(at, block, kBlock);
      at += kBlock;
    } while (at < end);
  }
};

}  // namespace

Tensor move_rows(const View& data, const Placement& source, const Placement& target,
                 std::string_view pad, int threads) {
  if (source.leaves() != target.leaves()) {
    throw std::invalid_argument("the two layouts have different numbers of leaves");
  }
  const Shape features = data.features(source.shape());
  const Padding padding(pad, data.dtype);
  Tensor result(data.dtype, joined(target.shape(), features));
  if (product(result.shape) == 0) return result;

  const Index row = product(features) * data.dtype.size();
  const char *in = data.data, *in_limit = in + source.cells() * row;
  char* out = result.data;
  const bool padded = target.cells() != target.leaves();
  const auto kernel = [=, &source, &target](Index leaf, Index end) {
    Placement::Cursor reader(source), writer(target);
    const auto [first_cell, last_cell] = target.share(leaf, end);
    char *written = out + first_cell * row, *limit = out + last_cell * row;
    while (leaf < end) {
      const char* from = in + reader.seek(leaf) * row;
      char* to = out + writer.seek(leaf) * row;
      const Index stop = std::min({reader.end(), writer.end(), end}), bytes = (stop - leaf) * row;
      if (padded) padding.fill(written, to, limit);
      if (bytes <= kBlock && limit - to >= kBlock && in_limit - from >= kBlock) {
        std::memcpy(to, from, kBlock);
      } else {
        std::memcpy(to, from, bytes);
      }
      written = to + bytes;
      leaf = stop;
    }
    padding.fill(written, limit, limit);
  };
  run(target.leaves(), double(target.cells() + target.leaves()) * row, threads, kernel);
  return result;
}

}  // namespace folded

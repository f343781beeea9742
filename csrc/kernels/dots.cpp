#include "kernels/rows.h"

namespace folded {

Tensor member_dots(const View& data, const View& rows, const Pooling& pooling) {
  const Ranges& ranges = pooling.ranges;
  ranges.require(pooling.source, pooling.target);
  const Shape features = data.features(pooling.source.shape());
  rows.require(data.dtype, joined(pooling.target.shape(), features));
  const Index width = product(features);
  const SharedOffsets members = ranges.members();

  std::optional<Tensor> result;
  with_float_type(data.dtype, [&](auto type) {
    using T = decltype(type);
    result.emplace(dtype_of<Compute<T>>(), Shape{ranges.total()});
    const auto kernel = [&, width](Index range, Index stop) {
      Placement::Cursor leaves(pooling.source), targets(pooling.target);
      Compute<T>* out = result->as<Compute<T>>() + (*members)[range];
      for (; range < stop; ++range) {
        const T* row = rows.as<T>() + targets.seek(range) * width;
        leaves.each_stretch(ranges.begins()[range], ranges.ends()[range],
                            [&](Index position, Index, Index count) {
                              const T* leaf = data.as<T>() + position * width;
                              for (; count--; leaf += width) *out++ = dot(leaf, row, width);
                            });
      }
    };
    run(ranges.count(), bytes_touched(pooling, width, data.dtype), pooling.threads, kernel);
  });
  return std::move(*result);
}

}  // namespace folded

// CPU tensors: borrowed inputs and owned results.
#pragma once

#include <vector>

#include "core/dtype.h"
#include "core/memory.h"

namespace folded {

using Shape = std::vector<Index>;

inline Index product(const Shape& shape) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return 0;
  Index total = 1;
  for (Index size : shape) total = multiply(total, size);
  return total;
}

inline Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

struct View {
  char* data;
  DType dtype;
  Shape shape;
  // The strides in elements, or none if the view is contiguous. Only code that uses `strided.h` is
  // given any.
  Shape strides = {};

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  // The axes after `leading`, which must be how the shape starts.
  Shape features(const Shape& leading) const {
    if (shape.size() < leading.size() ||
        !std::equal(leading.begin(), leading.end(), shape.begin())) {
      throw std::invalid_argument("the shape of a tensor does not match its layout");
    }
    return {shape.begin() + leading.size(), shape.end()};
  }

  void require(DType expected_dtype, const Shape& expected_shape) const {
    if (dtype != expected_dtype || shape != expected_shape) {
      throw std::invalid_argument("a kernel's operands differ in shape or dtype");
    }
  }
};

struct Tensor : View {
  Array<char> storage;

  Tensor(DType type, Shape sizes, Array<char> filled)
      : View{filled.data(), type, std::move(sizes)}, storage(std::move(filled)) {}

  // Uninitialised, and aligned to a cache line.
  Tensor(DType type, Shape sizes) : View{nullptr, type, std::move(sizes)} {
    const Index bytes = multiply(product(shape), dtype.size());
    require_memory(bytes);
    storage = Array<char>(bytes + 63);
    data = storage.data() + -reinterpret_cast<uintptr_t>(storage.data()) % 64;
  }
};

}  // namespace folded

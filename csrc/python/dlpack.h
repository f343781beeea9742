// Tensors cross to and from torch as DLPack capsules, so that nothing here links with torch.
#pragma once

#include <pybind11/pybind11.h>

#include <functional>

#include "core/tensor.h"

namespace folded {

// A view that is valid while the capsule lives. The tensor must be contiguous and on the CPU, or it
// is refused.
View view_of(pybind11::handle capsule);
// The same for a tensor with any strides.
View strided_view_of(pybind11::handle capsule);

// A capsule over a tensor's own memory, or None if that does not hold its values on the CPU: it may
// be sparse, or lazily negated. The tensor must be contiguous unless `may_stride` accepts it.
pybind11::object borrow(pybind11::handle tensor,
                        const std::function<bool(const View&)>& may_stride);

pybind11::object to_capsule(Tensor tensor);

}  // namespace folded

// Tensors cross to and from torch as DLPack capsules, so that nothing here links with torch.
#pragma once

#include <pybind11/pybind11.h>

#include "core/tensor.h"

namespace folded {

// Valid while the capsule lives. Refuses a tensor that is not contiguous and on the CPU.
View view_of(pybind11::handle capsule);
pybind11::object to_capsule(Tensor tensor);

}  // namespace folded

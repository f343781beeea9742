// The parts of the extension module. `foldedtensor/_C.pyi` gives their signatures.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/placement.h"

namespace folded {

void bind_structure(pybind11::module_& module);
void bind_picks(pybind11::module_& module);
void bind_derive(pybind11::module_& module);
void bind_bags(pybind11::module_& module);
void bind_batching(pybind11::module_& module);
void bind_kernels(pybind11::module_& module);
void bind_arrow(pybind11::module_& module);
void bind_loader(pybind11::module_& module);

using IndexArray = pybind11::array_t<Index, pybind11::array::c_style>;

// A copy, so that nothing in Python can change what the kernels trust.
inline IndexArray to_numpy(const Offsets& offsets) {
  return IndexArray(offsets.size(), offsets.data());
}

// Makes a placement from (structure, data_dims, shape, left), or from a count of leaves along one
// axis.
Placement placement_of(pybind11::handle geometry);
std::vector<Placement> placements_of(const pybind11::tuple& geometries);

}  // namespace folded

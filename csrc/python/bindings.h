// The parts of the extension module. `foldedtensor/_C.pyi` gives their signatures.
#pragma once

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "core/placement.h"

namespace folded {

void bind_structure(pybind11::module_& module);
void bind_picks(pybind11::module_& module);
void bind_kernels(pybind11::module_& module);
void bind_arrow(pybind11::module_& module);
void bind_loader(pybind11::module_& module);

// From (structure, data_dims, shape, left), or from a count of leaves along one axis.
Placement placement_of(pybind11::handle geometry);
std::vector<Placement> placements_of(const pybind11::tuple& geometries);

}  // namespace folded

#include "core/bags.h"

#include "python/bindings.h"
#include "python/dlpack.h"

namespace py = pybind11;

namespace folded {

void bind_bags(py::module_& module) {
  py::class_<Bags>(module, "Bags", py::is_final())
      .def_static("of_move",
                  [](py::handle source, py::handle target) {
                    return Bags::of_move(placement_of(source), placement_of(target));
                  })
      .def_static("of_ranges",
                  [](const Ranges& ranges, py::handle source, py::handle target) {
                    return Bags::of_ranges(ranges, placement_of(source), placement_of(target));
                  })
      .def_static("of_picks",
                  [](const Picks& picks, const py::tuple& sources, py::handle target) {
                    return Bags::of_picks(picks, placements_of(sources), placement_of(target));
                  })
      .def("transposed", &Bags::transposed)
      .def("sizes",
           [](const Bags& self) {
             return py::make_tuple(self.count(), self.members(), self.longest(), self.empty_bags());
           })
      .def("array",
           [](const Bags& self, const std::string& name) { return to_capsule(self.array(name)); });
}

}  // namespace folded

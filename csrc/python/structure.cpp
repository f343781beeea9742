#include "core/derive.h"
#include "python/bindings.h"
#include "python/dlpack.h"

namespace py = pybind11;

namespace folded {
namespace {

View view_of(const IndexArray& array) {
  return {reinterpret_cast<char*>(const_cast<Index*>(array.data())),
          dtype_of<Index>(),
          {array.shape(), array.shape() + array.ndim()}};
}

template <class T>
std::vector<T> integers(const py::tuple& items) {
  std::vector<T> values(items.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = items[i].cast<T>();
  return values;
}

py::tuple widths(const Structure& structure, const py::tuple& dims) {
  py::tuple result(dims.size());
  int outer = kRoot, axis = 0;
  for (py::handle item : dims) {
    const int dim = item.cast<int>();
    result[axis++] = structure.width(std::exchange(outer, dim), dim);
  }
  return result;
}

py::object nest(const Structure& structure, py::list items) {
  const Offsets& offsets = structure.offsets();
  if (Index(items.size()) != structure.count())
    throw std::invalid_argument("wrong number of leaves");
  if (!structure.outer()) return std::move(items);
  py::list parents;
  for (Index at = 0; at + 1 < offsets.size(); ++at) {
    PyObject* row = PyList_GetSlice(items.ptr(), offsets[at], offsets[at + 1]);
    if (!row) throw py::error_already_set();
    parents.append(py::reinterpret_steal<py::object>(row));
  }
  return nest(*structure.outer(), std::move(parents));
}

}  // namespace

Placement placement_of(py::handle geometry) {
  if (PyLong_Check(geometry.ptr())) return Placement(geometry.cast<Index>());
  const auto parts = geometry.cast<py::tuple>();
  return {parts[0].cast<const Structure&>(), integers<int>(parts[1]), integers<Index>(parts[2]),
          parts[3].cast<bool>()};
}

std::vector<Placement> placements_of(const py::tuple& geometries) {
  std::vector<Placement> placements;
  placements.reserve(geometries.size());
  for (py::handle geometry : geometries) placements.push_back(placement_of(geometry));
  return placements;
}

void bind_structure(py::module_& module) {
  module.attr("MAX_DIMS") = kMaxDims;

  py::class_<Structure, Structure::Pointer>(module, "Structure", py::is_final())
      .def(py::init([](Structure::Pointer outer, const IndexArray& lengths) {
        return Structure::extend(std::move(outer), lengths.data(), lengths.size());
      }))
      .def("outer", &Structure::outer)
      .def("inside", &Structure::inside)
      .def("widths", &widths)
      .def("nest", &nest)
      .def("path", &Structure::path)
      .def("equals", &Structure::operator==)
      .def("offsets", [](const Structure& self, int outer,
                         int inner) { return to_numpy(*self.compose(outer, inner)); })
      .def("groups_like", [](const Structure& self, int outer, int inner, const Structure& other,
                             int other_outer, int other_inner) {
        return equal(*self.compose(outer, inner), *other.compose(other_outer, other_inner));
      });

  py::class_<Ranges>(module, "Ranges", py::is_final())
      .def_static("of_items", &Ranges::of_items)
      .def_static(
          "of_spans",
          [](const Structure& structure, int parent, int over, py::handle capsule,
             std::optional<Structure::Pointer> spans, int spans_parent, const std::string& name) {
            const View bounds = folded::view_of(capsule);
            if (!spans) spans = Structure::extend(nullptr, &bounds.shape.at(0), 1);
            return Ranges::of_spans(structure, parent, over, bounds, **spans, spans_parent, name);
          })
      .def_static("of_coordinates",
                  [](const Structure& structure, const std::vector<int>& dims,
                     const IndexArray& begins, const IndexArray& ends) {
                    return Ranges::of_coordinates(structure, dims, view_of(begins), view_of(ends));
                  })
      .def("count", &Ranges::count)
      .def("is_partition", &Ranges::is_partition)
      .def("total", &Ranges::total)
      .def("leaves", &Ranges::leaves)
      .def("packed", &Ranges::packed)
      .def("singles", &Ranges::singles)
      .def("owners", [](const Ranges& self) { return to_capsule(member_owners(self)); })
      .def("places", [](const Ranges& self) { return to_capsule(member_places(self)); })
      .def("edges", &Ranges::edges)
      .def("members", [](const Ranges& self) { return to_numpy(*self.members()); })
      .def("positions", [](const Ranges& self, py::handle geometry) {
        return to_capsule(member_positions(self, placement_of(geometry)));
      });

  module.def("indexer",
             [](py::handle geometry) { return to_capsule(indexer(placement_of(geometry))); });
  module.def("mask", [](py::handle geometry) { return to_capsule(mask(placement_of(geometry))); });
}

}  // namespace folded

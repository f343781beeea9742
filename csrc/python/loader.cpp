#include "loader/walker.h"
#include "python/bindings.h"
#include "python/dlpack.h"

namespace folded {
namespace {

py::tuple load(py::handle data, const Field& field, int dims, int dtype, int default_float,
               int without_values, py::handle padded) {
  constexpr int kInferred = -1;  // Below that, the leaves are objects.
  Walker walker(field, dims, dtype < 0 ? std::optional<DType>() : DType::from_code(dtype),
                DType::from_code(default_float));
  if (dtype >= 0) with_type(DType::from_code(dtype), [](auto) {});
  if (dtype < kInferred) walker.keep_objects();
  try {
    walker.read(data, padded);
    auto [values, structure] = walker.column().finish(DType::from_code(without_values));
    const int depth = structure->depth();
    return py::make_tuple(
        walker.objects() ? py::object(*walker.objects()) : to_capsule(std::move(values)),
        std::move(structure), walker.column().dims(), depth, walker.live_tensors());
  } catch (const Fault& fault) {
    throw py::value_error(field.name + fault.path + " " + fault.text);
  } catch (const TooLarge& error) {
    throw TooLarge(field.name + " is too large: " + error.message);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_MemoryError)) throw;
    throw TooLarge(field.name + " is too large: " + py::str(error.value()).cast<std::string>());
  }
}

}  // namespace

void bind_loader(py::module_& module) {
  py::class_<Field>(module, "Field", py::is_final())
      .def(py::init([](std::string name, py::tuple keys, py::tuple pair_keys, py::tuple missing,
                       bool strict_features, bool objects_allowed, py::function adapt,
                       py::function labels_of) {
        const auto filler = missing.empty() ? std::optional<py::object>() : missing[0];
        return Field{name,  keys,     pair_keys, filler, strict_features, objects_allowed,
                     adapt, labels_of};
      }));
  module.def("load", &load);
  module.def("machine_memory", &machine_memory);
}

}  // namespace folded

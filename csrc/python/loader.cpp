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

// The position that a key of digits names, or -1.
Index position_named(py::handle key) {
  if (!PyUnicode_Check(key.ptr())) return -1;
  std::string scratch;
  const std::string digits(utf8_of(key.ptr(), scratch));
  const bool is_number = digits.find_first_not_of("0123456789") == digits.npos;
  return is_number && !digits.empty() && digits.size() < 18 ? std::stoll(digits) : -1;
}

Field make_field(std::string name, py::tuple keys, py::tuple pair_keys, py::tuple missing,
                 bool strict_features, bool objects_allowed, py::function adapt,
                 py::function labels_of, std::optional<py::dict> vocab,
                 std::optional<int64_t> unknown, std::optional<std::string> unit) {
  const auto filler = missing.empty() ? std::optional<py::object>() : missing[0];
  Field field{name, keys, pair_keys, filler, strict_features, objects_allowed, adapt, labels_of};
  if (vocab) field.vocabulary.emplace(*vocab, unknown);
  if (unit) field.unit.emplace(*unit);
  for (py::handle step : keys) {
    if (!PyTuple_Check(step.ptr()) || py::len(step) == 0) {
      throw std::invalid_argument("each step of a path is a tuple of keys");
    }
    field.positions.push_back(position_named(PyTuple_GET_ITEM(step.ptr(), 0)));
  }
  return field;
}

}  // namespace

void bind_loader(py::module_& module) {
  py::class_<Field>(module, "Field", py::is_final())
      .def(py::init(&make_field), py::arg(), py::arg(), py::arg(), py::arg(), py::arg(), py::arg(),
           py::arg(), py::arg(), py::arg("vocab") = py::none(), py::arg("unknown") = py::none(),
           py::arg("unit") = py::none());
  module.def("load", &load);
  module.def("machine_memory", &machine_memory);
}

}  // namespace folded

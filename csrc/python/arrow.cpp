#include "arrow/table.h"
#include "python/bindings.h"

namespace py = pybind11;

namespace folded {

void bind_arrow(py::module_& module) {
  using arrow::Rows;
  using arrow::Table;

  // The capsule keeps the stream, and releases it.
  py::class_<Table, Rows::Source>(module, "ArrowTable", py::is_final())
      .def(py::init([](py::handle capsule) {
        auto* stream =
            static_cast<arrow::Stream*>(PyCapsule_GetPointer(capsule.ptr(), "arrow_array_stream"));
        if (!stream) throw py::error_already_set();
        if (!stream->release) throw std::invalid_argument("the Arrow stream is used up");
        return std::make_shared<Table>(*stream);
      }));

  py::class_<Rows>(module, "ArrowRows")
      .def(py::init([](Rows::Source table, const std::optional<Rows::Source>& order,
                       const std::optional<std::vector<Index>>& chosen) {
             return Rows(std::move(table), order ? order->get() : nullptr,
                         chosen ? &*chosen : nullptr);
           }),
           py::arg().none(false), py::arg(), py::arg())
      .def("__len__", &Rows::size)
      .def("runs", [](const Rows& self) {
        std::vector<std::tuple<Index, Index, Index>> runs;
        for (const arrow::Run& run : self.runs()) {
          runs.emplace_back(run.chunk, run.begin, run.end);
        }
        return runs;
      });
}

}  // namespace folded

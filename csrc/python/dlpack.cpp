#include "python/dlpack.h"

#include <memory>

namespace py = pybind11;

namespace folded {
namespace {

// The layout of DLPack's DLManagedTensor.
struct Managed {
  void* data;
  int32_t device_type, device_id, ndim;
  DType dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
  void* owner;
  void (*deleter)(Managed*);
};
constexpr int32_t kCpu = 1;
// A consumer renames the capsule when it takes the tensor over.
constexpr const char* kUnconsumed = "dltensor";

struct Exported {
  Tensor tensor;
  Managed managed{};
};

void release_unconsumed(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, kUnconsumed)) return;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kUnconsumed));
  managed->deleter(managed);
}

const Managed& opened(py::handle capsule) {
  const auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kUnconsumed));
  if (!managed) throw py::error_already_set();
  return *managed;
}

struct Torch {
  py::object to_dlpack, is_neg, is_conj, is_zero, storage, storage_offset, storage_bytes;
};

const Torch& torch() {
  PYBIND11_CONSTINIT static py::gil_safe_call_once_and_store<Torch> functions;
  const auto import = [] {
    const py::tuple found = py::module_::import("foldedtensor._torch").attr("FOR_THE_EXTENSION");
    return Torch{found[0], found[1], found[2], found[3], found[4], found[5], found[6]};
  };
  return functions.call_once_and_store_result(import).get_stored();
}

// Without the tuple of arguments that pybind11 would make.
py::object call(py::handle function, py::handle argument) {
  PyObject* result = PyObject_CallOneArg(function.ptr(), argument.ptr());
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

// A storage can be shrunk under its tensors, as FSDP does, and a capsule does not show it.
void require_stored(py::handle tensor, const View& view) {
  Index extent = view.strides.empty() ? product(view.shape) : 1;
  for (size_t axis = 0; axis < view.strides.size(); ++axis) {
    extent = add(extent, multiply(view.shape[axis] - 1, view.strides[axis]));
  }
  const Index end = add(call(torch().storage_offset, tensor).cast<Index>(), extent);
  const auto stored = call(torch().storage_bytes, call(torch().storage, tensor)).cast<Index>();
  if (multiply(end, view.dtype.size()) > stored) {
    throw std::invalid_argument("the tensor's storage has been freed or shrunk");
  }
}

}  // namespace

View strided_view_of(py::handle capsule) {
  const Managed& managed = opened(capsule);
  if (managed.device_type != kCpu) throw std::invalid_argument("the tensor is not on the CPU");
  View view{nullptr, managed.dtype, {managed.shape, managed.shape + managed.ndim}};
  if (product(view.shape) == 0) return view;
  if (!managed.data) throw std::invalid_argument("the tensor's storage has been freed or shrunk");
  view.data = static_cast<char*>(managed.data) + managed.byte_offset;
  Index stride = 1;
  for (int axis = managed.ndim - 1; managed.strides && axis >= 0; stride *= view.shape[axis--]) {
    if (view.shape[axis] > 1 && managed.strides[axis] != stride) {
      view.strides.assign(managed.strides, managed.strides + managed.ndim);
      break;
    }
  }
  return view;
}

View view_of(py::handle capsule) {
  View view = strided_view_of(capsule);
  if (!view.strides.empty()) throw std::invalid_argument("the tensor is not contiguous");
  return view;
}

py::object borrow(py::handle tensor, const std::function<bool(const View&)>& may_stride) {
  const auto is = [&](py::handle method) { return call(method, tensor).ptr() == Py_True; };
  py::object capsule;
  try {
    capsule = call(torch().to_dlpack, tensor);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) throw;
    return py::none();
  }
  const Managed& managed = opened(capsule);
  if (managed.device_type != kCpu || (!managed.data && is(torch().is_zero))) return py::none();
  const View view = strided_view_of(capsule);
  if (view.data) require_stored(tensor, view);
  const bool is_lazy =
      is(torch().is_neg) || (view.dtype.kind == Kind::Complex && is(torch().is_conj));
  return is_lazy || (!view.strides.empty() && !may_stride(view)) ? py::none() : capsule;
}

py::object to_capsule(Tensor tensor) {
  std::unique_ptr<Exported> owner(new Exported{std::move(tensor)});
  Managed& managed = owner->managed;
  managed.data = owner->tensor.data;
  managed.device_type = kCpu;
  managed.ndim = owner->tensor.shape.size();
  managed.dtype = owner->tensor.dtype;
  managed.shape = owner->tensor.shape.data();
  managed.owner = owner.get();
  managed.deleter = [](Managed* self) { delete static_cast<Exported*>(self->owner); };
  py::capsule capsule(&managed, kUnconsumed, release_unconsumed);
  owner.release();
  return std::move(capsule);
}

}  // namespace folded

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

}  // namespace

View view_of(py::handle capsule) {
  const auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kUnconsumed));
  if (!managed) throw py::error_already_set();
  if (managed->device_type != kCpu) throw std::invalid_argument("the tensor is not on the CPU");
  View view{nullptr, managed->dtype, {managed->shape, managed->shape + managed->ndim}};
  if (product(view.shape) == 0) return view;

  if (!managed->data) throw std::invalid_argument("the tensor's storage has been freed");
  view.data = static_cast<char*>(managed->data) + managed->byte_offset;
  Index stride = 1;
  for (int axis = managed->ndim - 1; managed->strides && axis >= 0; --axis) {
    if (view.shape[axis] > 1 && managed->strides[axis] != stride) {
      throw std::invalid_argument("the tensor is not contiguous");
    }
    stride *= view.shape[axis];
  }
  return view;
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

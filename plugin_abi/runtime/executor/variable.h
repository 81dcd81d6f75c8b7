// A variable: a tensor that is changed in place unless a reader still holds it.
#ifndef TFHOST_RUNTIME_VARIABLE_H_
#define TFHOST_RUNTIME_VARIABLE_H_

#include <atomic>

#include "c_api/tensor.h"
#include "executor/mutex.h"
#include "executor/resource.h"

// Hold `mutex` to use the value. The methods throw std::bad_alloc.
struct TFHost_Variable : tfhost::Resource {
  // The value, in memory that no reader has. It must have one.
  TF_Tensor& ValueToChange();
  // Takes a copy of the tensor's elements.
  void Assign(const TF_Tensor& tensor);

  const std::string name;
  const TF_DataType dtype;
  TFHost_Mutex& mutex;
  TF_Tensor value{};  // Has no storage until it is assigned.
  // Count every change, since plans build in the values of variables that they only read.
  std::atomic<int64_t> version{0};
};

namespace tfhost {

// Null if the tensor is not a variable's handle.
inline TFHost_Variable* VariableIn(const TF_Tensor& handle) {
  return static_cast<TFHost_Variable*>(Resource::In(handle, Resource::kVariable));
}

}  // namespace tfhost

#endif  // TFHOST_RUNTIME_VARIABLE_H_

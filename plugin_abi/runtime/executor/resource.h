// What the data of a resource's handle points to, if the executor can use the resource.
#ifndef TFHOST_RUNTIME_RESOURCE_H_
#define TFHOST_RUNTIME_RESOURCE_H_

#include "c_api/tensor.h"

namespace tfhost {

// Handles are made in C, from a pointer to the whole object. So this must be its only base.
struct Resource {
  enum Kind { kVariable, kTable };

  // Null if the tensor is not the handle of a resource of that kind.
  static Resource* In(const TF_Tensor& handle, Kind kind) {
    Resource* resource = handle.dtype == TF_RESOURCE ? handle.data<Resource>() : nullptr;
    return resource != nullptr && resource->kind == kind ? resource : nullptr;
  }

  const Kind kind;
};

}  // namespace tfhost

#endif  // TFHOST_RUNTIME_RESOURCE_H_

// The ops on tensor lists, tables and variables. No plugin could serve them, since the ABI has no
// way to hold a variant or a resource. The NumPy kernels in ops/state are their reference.
#ifndef TFHOST_RUNTIME_BUILT_INS_H_
#define TFHOST_RUNTIME_BUILT_INS_H_

#include "c_api/kernel.h"

namespace tfhost {

using Context = TF_OpKernelContext;

// The attributes of all of these ops. Each has only some.
struct Settings {
  TF_DataType dtype = TF_FLOAT;
  int64_t num_elements = -1;
  int64_t batch_dims = 0;
  TF_Bool resizes = false;
};

// What a built-in throws to fail its node.
struct Failure {
  std::string message;
  TF_Code code = TF_INVALID_ARGUMENT;
};

using BuiltIn = void (*)(Context&, const Settings&);

// Null for an op that is left to its NumPy kernel.
BuiltIn FindListOp(std::string_view op, const Settings& settings);
BuiltIn FindTableOp(std::string_view op, const Settings& settings);
BuiltIn FindVariableOp(std::string_view op, const Settings& settings);

inline int64_t IntegerAt(const TF_Tensor& tensor, int64_t index) {
  return tensor.dtype == TF_INT64 ? tensor.data<int64_t>()[index] : tensor.data<int32_t>()[index];
}

TF_Tensor& NewOutput(Context& context, int index, const std::vector<int64_t>& dims);

}  // namespace tfhost

#endif  // TFHOST_RUNTIME_BUILT_INS_H_

// The kernel C API as C++. A kernel is a class, built from a Node, with `Compute(Context&) const`.
#ifndef CPU_KERNELS_OPS_KERNEL_H_
#define CPU_KERNELS_OPS_KERNEL_H_

#include <memory>
#include <string>
#include <vector>

#include "compute/dims.h"
#include "compute/memory.h"
#include "tfhost/kernels.h"

namespace cpu {

class Tensor {
 public:
  // Takes the handle.
  explicit Tensor(TF_Tensor* handle);

  TF_Tensor* handle() const { return handle_.get(); }
  const Dims& shape() const { return shape_; }
  int rank() const { return shape_.size(); }
  Index size() const { return TF_TensorElementCount(handle()); }
  TF_DataType dtype() const { return TF_TensorType(handle()); }
  Index element_size() const { return dtype() == TF_INT64 ? 8 : 4; }

  char* bytes(Index element = 0) const;
  float* floats() const;
  // For an attribute.
  const UnalignedFloat* unaligned_floats() const;

  // Of an int32 or int64 tensor.
  Index IntAt(Index element) const;
  Index OneInt(const char* name) const;
  Dims Ints() const;

 private:
  std::unique_ptr<TF_Tensor, void (*)(TF_Tensor*)> handle_;
  Dims shape_;
};

class Node {
 public:
  Node(TF_OpKernelConstruction* node, std::string_view op) : node_(node), op_(op) {}

  std::string_view op() const { return op_; }
  bool Has(const char* name) const;
  bool Bool(const char* name) const;
  Index Int(const char* name) const;
  float Float(const char* name) const;
  std::string String(const char* name) const;
  Tensor Constant(const char* name) const;
  std::vector<Index> IntList(const char* name) const;
  std::vector<float> FloatList(const char* name) const;
  std::vector<std::string> StringList(const char* name) const;

 private:
  struct Size {
    int32_t items, bytes;
  };
  Size SizeOf(const char* name) const;

  TF_OpKernelConstruction* node_;
  std::string_view op_;
};

class Context {
 public:
  explicit Context(TF_OpKernelContext* context) : context_(context) {}

  int inputs() const { return TF_NumInputs(context_); }
  int outputs() const { return TF_NumOutputs(context_); }
  Tensor Input(int index) const;
  Tensor Output(const Dims& shape, int index = 0) const;
  // Overwrites one of these inputs if nothing else needs it.
  Tensor OutputOver(const int* inputs, int count, const Dims& shape) const;
  // Makes the output share a tensor's memory.
  void Forward(const Tensor& tensor, const Dims& shape) const;

 private:
  TF_OpKernelContext* context_;
};

// The values of `T` for which a kernel is registered.
enum class Types { kNone, kFloat, kInts, kFloatAndInts };

struct Kernel {
  virtual ~Kernel() = default;
  virtual void Compute(const Context& context) const = 0;
};

using KernelFactory = Kernel* (*)(const Node&);
void* CreateKernel(TF_OpKernelConstruction* node, const char* op, KernelFactory factory);
void RegisterKernel(const char* op, Types types, void* (*create)(TF_OpKernelConstruction*));

// `create` gets no closure, so each op needs a function of its own.
#define REGISTER_KERNEL(op, Class, types)                                                         \
  RegisterKernel(op, types, [](TF_OpKernelConstruction* construction) {                           \
    return CreateKernel(construction, op, [](const Node& n) -> Kernel* { return new Class(n); }); \
  })

void RegisterConvolutions();
void RegisterElementwise();
void RegisterIntegers();
void RegisterJoining();
void RegisterPooling();
void RegisterProducts();
void RegisterReductions();
void RegisterShapes();
void RegisterSlicing();

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_KERNEL_H_

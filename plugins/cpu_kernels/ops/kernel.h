// The kernel C API as C++. A kernel is a class, built from a Node, with `Compute(Context&) const`.
#ifndef CPU_KERNELS_OPS_KERNEL_H_
#define CPU_KERNELS_OPS_KERNEL_H_

#include <memory>
#include <string>
#include <vector>

#include "compute/dims.h"
#include "compute/elements.h"
#include "compute/memory.h"
#include "compute/strings.h"
#include "tfhost/kernels.h"

namespace cpu {

class Tensor {
 public:
  // Holds nothing until one is assigned to it.
  Tensor() : handle_(nullptr, TF_DeleteTensor) {}
  // Takes ownership of the handle.
  explicit Tensor(TF_Tensor* handle);

  TF_Tensor* handle() const { return handle_.get(); }
  const Dims& shape() const { return shape_; }
  int rank() const { return shape_.size(); }
  Index size() const { return TF_TensorElementCount(handle()); }
  TF_DataType dtype() const { return TF_TensorType(handle()); }
  bool is_string() const { return dtype() == TF_STRING; }
  Index element_size() const { return is_string() ? kStringSize : TF_DataTypeSize(dtype()); }

  // The caller has checked the type.
  template <typename T>
  T* data() const {
    return static_cast<T*>(TF_TensorData(handle()));
  }
  char* bytes() const { return data<char>(); }
  char* bytes(Index element) const { return bytes() + element * element_size(); }
  float* floats() const;
  // For a tensor attribute, which may be at any address.
  const UnalignedFloat* unaligned_floats() const;

  // These read a tensor of integers.
  Index IntAt(Index element) const;
  Index OneInt(const char* name) const;
  Dims Ints() const;
  // A scalar counts as a vector of one, as old graphs need.
  Dims IntVector(const char* name) const;
  // A copy, since the caller's array could change after it has been checked.
  std::vector<Index> AllInts() const;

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
  TF_DataType Type(const char* name) const;
  std::string String(const char* name) const;
  Tensor Constant(const char* name) const;
  std::vector<Index> IntList(const char* name) const;
  std::vector<float> FloatList(const char* name) const;
  std::vector<std::string> StringList(const char* name) const;
  std::vector<TF_DataType> TypeList(const char* name) const;
  // The serialized NodeDef.
  std::string Definition() const;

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
  // Reuses the buffer of one of these inputs if nothing else needs it, and otherwise allocates.
  Tensor OutputOver(const int* inputs, int count, const Dims& shape) const;
  // Makes the output share a tensor's memory.
  void Forward(const Tensor& tensor, const Dims& shape) const;

 private:
  TF_OpKernelContext* context_;
};

template <typename... DataTypes>
constexpr uint64_t TypeBits(DataTypes... dtypes) {
  return ((uint64_t{1} << dtypes) | ...);
}

// The element types for which a kernel is registered, with a bit for each TF_DataType.
enum class Types : uint64_t {
  kNone = 0,  // The op has no type attribute.
  kFloat = TypeBits(TF_FLOAT),
  kInts = TypeBits(TF_INT32, TF_INT64),
  kFloatAndInts = kFloat | kInts,
  kWideReal = kFloatAndInts | TypeBits(TF_DOUBLE),
  // What WithRealType takes.
  kReal = kWideReal | TypeBits(TF_BOOL, TF_HALF, TF_BFLOAT16, TF_INT8, TF_INT16, TF_UINT8,
                               TF_UINT16, TF_UINT32, TF_UINT64),
  // What can be moved by copying its bytes.
  kPlain = kReal | TypeBits(TF_COMPLEX64, TF_COMPLEX128),
  kString = TypeBits(TF_STRING),
  kIntsAndString = kInts | kString,
  // Such a kernel moves elements through CopyStrided or ops/rows.h, and never with memcpy.
  kPlainAndString = kPlain | kString,
};

struct Kernel {
  virtual ~Kernel() = default;
  virtual void Compute(const Context& context) const = 0;
};

using KernelFactory = Kernel* (*)(const Node&);
void* CreateKernel(TF_OpKernelConstruction* node, const char* op, KernelFactory factory);
void RegisterKernel(const char* op, void* (*create)(TF_OpKernelConstruction*), Types types,
                    std::initializer_list<const char*> type_attributes = {"T"});

// The C API passes no closure to `create`, so each op needs a function of its own. The arguments
// after the class are RegisterKernel's last ones.
#define REGISTER_KERNEL(op, Class, ...)                                             \
  RegisterKernel(                                                                   \
      op,                                                                           \
      [](TF_OpKernelConstruction* construction) {                                   \
        return CreateKernel(construction, op,                                       \
                            [](const Node& n) -> Kernel* { return new Class(n); }); \
      },                                                                            \
      __VA_ARGS__)

void RegisterArgMax();
void RegisterAttention();
void RegisterCasts();
void RegisterCells();
void RegisterConcat();
void RegisterConvolutions();
void RegisterElementwise();
void RegisterFills();
void RegisterGather();
void RegisterImage();
void RegisterIntegers();
void RegisterLogic();
void RegisterPooling();
void RegisterProducts();
void RegisterReductions();
void RegisterShapes();
void RegisterSlicing();
void RegisterSparse();
void RegisterText();

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_KERNEL_H_

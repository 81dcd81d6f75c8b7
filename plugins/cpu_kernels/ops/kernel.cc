#include "ops/kernel.h"

#include "tfhost/extensions.h"

#pragma weak TFHost_AcceptUnalignedTensors

namespace cpu {
namespace {

// One status is reused for all of a thread's calls to the host. It is reset to OK after a failure.
TF_Status* Status() {
  thread_local const std::unique_ptr<TF_Status, void (*)(TF_Status*)> status(TF_NewStatus(),
                                                                             TF_DeleteStatus);
  return status.get();
}

// Calls a function whose last parameter is a status, and throws if it fails.
template <typename Function, typename... Arguments>
auto Checked(Function function, Arguments... arguments) {
  TF_Status* status = Status();
  const auto check = [status] {
    if (TF_GetCode(status) == TF_OK) return;
    Failure failure{TF_GetCode(status), TF_Message(status)};
    TF_SetStatus(status, TF_OK, "");
    throw failure;
  };
  if constexpr (std::is_void_v<decltype(function(arguments..., status))>) {
    function(arguments..., status);
    check();
  } else {
    const auto result = function(arguments..., status);
    check();
    return result;
  }
}

// Reports the exception that is being handled to the host.
template <typename Subject>
void Report(void (*report)(Subject*, TF_Status*), Subject* subject) {
  try {
    throw;
  } catch (const Failure& failure) {
    TF_SetStatus(Status(), failure.code, failure.message.c_str());
  } catch (const std::bad_alloc&) {
    TF_SetStatus(Status(), TF_RESOURCE_EXHAUSTED, "out of memory");
  } catch (const std::exception& error) {
    TF_SetStatus(Status(), TF_INTERNAL, error.what());
  }
  report(subject, Status());
  TF_SetStatus(Status(), TF_OK, "");
}

void ComputeKernel(void* kernel, TF_OpKernelContext* context) {
  try {
    static_cast<const Kernel*>(kernel)->Compute(Context(context));
  } catch (...) {
    Report(TF_OpKernelContext_Failure, context);
  }
}

void DestroyKernel(void* kernel) { delete static_cast<Kernel*>(kernel); }

}  // namespace

Tensor::Tensor(TF_Tensor* handle) : handle_(handle, TF_DeleteTensor) {
  const int rank = TF_NumDims(handle);
  for (int axis = 0; axis < rank; ++axis) shape_.push_back(TF_Dim(handle, axis));
}

float* Tensor::floats() const {
  Require(dtype() == TF_FLOAT, "expected a float32 tensor");
  return static_cast<float*>(TF_TensorData(handle()));
}

const UnalignedFloat* Tensor::unaligned_floats() const {
  Require(dtype() == TF_FLOAT, "expected a float32 attribute");
  return static_cast<const UnalignedFloat*>(TF_TensorData(handle()));
}

Index Tensor::IntAt(Index element) const {
  return WithIntegerType(dtype(),
                         [&](auto zero) -> Index { return data<decltype(zero)>()[element]; });
}

Index Tensor::OneInt(const char* name) const {
  Require(size() == 1 && rank() <= 1, name, " must be a scalar, not of shape ", shape_);
  return IntAt(0);
}

Dims Tensor::Ints() const {
  Dims values;
  for (Index i = 0, count = size(); i < count; ++i) values.push_back(IntAt(i));
  return values;
}

Dims Tensor::IntVector(const char* name) const {
  Require(rank() <= 1, name, " must be a vector, not of shape ", shape_);
  return Ints();
}

std::vector<Index> Tensor::AllInts() const {
  return WithIntegerType(dtype(), [&](auto zero) {
    const auto* first = data<decltype(zero)>();
    return std::vector<Index>(first, first + size());
  });
}

bool Node::Has(const char* name) const {
  return Checked(TF_OpKernelConstruction_HasAttr, node_, name);
}

bool Node::Bool(const char* name) const {
  TF_Bool value;
  Checked(TF_OpKernelConstruction_GetAttrBool, node_, name, &value);
  return value;
}

Index Node::Int(const char* name) const {
  Index value;
  Checked(TF_OpKernelConstruction_GetAttrInt64, node_, name, &value);
  return value;
}

float Node::Float(const char* name) const {
  float value;
  Checked(TF_OpKernelConstruction_GetAttrFloat, node_, name, &value);
  return value;
}

TF_DataType Node::Type(const char* name) const {
  TF_DataType value;
  Checked(TF_OpKernelConstruction_GetAttrType, node_, name, &value);
  return value;
}

Node::Size Node::SizeOf(const char* name) const {
  Size size;
  Checked(TF_OpKernelConstruction_GetAttrSize, node_, name, &size.items, &size.bytes);
  return {std::max(size.items, 0), std::max(size.bytes, 0)};
}

std::string Node::String(const char* name) const {
  std::string value(SizeOf(name).bytes, '\0');
  Checked(TF_OpKernelConstruction_GetAttrString, node_, name, value.data(), value.size());
  return value;
}

Tensor Node::Constant(const char* name) const {
  TF_Tensor* value;
  Checked(TF_OpKernelConstruction_GetAttrTensor, node_, name, &value);
  return Tensor(value);
}

std::vector<Index> Node::IntList(const char* name) const {
  const int count = SizeOf(name).items;
  std::vector<Index> values(count);
  Checked(TF_OpKernelConstruction_GetAttrInt64List, node_, name, values.data(), count);
  return values;
}

std::vector<float> Node::FloatList(const char* name) const {
  const int count = SizeOf(name).items;
  std::vector<float> values(count);
  Checked(TF_OpKernelConstruction_GetAttrFloatList, node_, name, values.data(), count);
  return values;
}

std::vector<std::string> Node::StringList(const char* name) const {
  const auto [count, bytes] = SizeOf(name);
  std::vector<char*> starts(count);
  std::vector<size_t> lengths(count);
  std::string storage(bytes, '\0');
  Checked(TF_OpKernelConstruction_GetAttrStringList, node_, name, starts.data(), lengths.data(),
          count, storage.data(), storage.size());
  std::vector<std::string> values;
  for (int i = 0; i < count; ++i) values.emplace_back(starts[i], lengths[i]);
  return values;
}

std::vector<TF_DataType> Node::TypeList(const char* name) const {
  const int count = SizeOf(name).items;
  std::vector<TF_DataType> values(count);
  Checked(TF_OpKernelConstruction_GetAttrTypeList, node_, name, values.data(), count);
  return values;
}

std::string Node::Definition() const {
  const std::unique_ptr<TF_Buffer, void (*)(TF_Buffer*)> buffer(
      Checked(TF_OpKernelConstruction_GetNodeDef, node_), TF_DeleteBuffer);
  return {static_cast<const char*>(buffer->data), buffer->length};
}

Tensor Context::Input(int index) const {
  TF_Tensor* tensor;
  Checked(TF_GetInput, context_, index, &tensor);
  return Tensor(tensor);
}

Tensor Context::Output(const Dims& shape, int index) const {
  const TF_DataType dtype = TF_ExpectedOutputDataType(context_, index);
  const size_t bytes = shape.Elements() * TF_DataTypeSize(dtype);
  return Tensor(
      Checked(TF_AllocateOutput, context_, index, dtype, shape.begin(), shape.size(), bytes));
}

Tensor Context::OutputOver(const int* inputs, int count, const Dims& shape) const {
  return Tensor(Checked(TF_ForwardInputOrAllocateOutput, context_, inputs, count, 0, shape.begin(),
                        shape.size(), nullptr));
}

void Context::Forward(const Tensor& tensor, const Dims& shape) const {
  TF_SetShape(tensor.handle(), shape.begin(), shape.size());
  Checked(TF_SetOutput, context_, 0, tensor.handle());
}

void* CreateKernel(TF_OpKernelConstruction* node, const char* op, KernelFactory factory) {
  try {
    return factory(Node(node, op));
  } catch (...) {
    Report(TF_OpKernelConstruction_Failure, node);
    return nullptr;
  }
}

void RegisterKernel(const char* op, void* (*create)(TF_OpKernelConstruction*), Types types,
                    std::initializer_list<const char*> type_attributes) {
  // tfhost reads several constraints on one attribute as alternatives. A builder for each type
  // would slow every start.
  TF_KernelBuilder* builder = TF_NewKernelBuilder(op, "CPU", create, ComputeKernel, DestroyKernel);
  for (const char* attribute : type_attributes) {
    for (auto bits = static_cast<uint64_t>(types); bits != 0; bits &= bits - 1) {
      const auto dtype = static_cast<TF_DataType>(__builtin_ctzll(bits));
      Checked(TF_KernelBuilder_TypeConstraint, builder, attribute, dtype);
    }
  }
  Checked(TF_RegisterKernelBuilder, op, builder);
}

}  // namespace cpu

void TF_InitKernel() {
  if (TFHost_AcceptUnalignedTensors) TFHost_AcceptUnalignedTensors();
  cpu::RegisterArgMax();
  cpu::RegisterAttention();
  cpu::RegisterCasts();
  cpu::RegisterCells();
  cpu::RegisterConcat();
  cpu::RegisterConvolutions();
  cpu::RegisterElementwise();
  cpu::RegisterFills();
  cpu::RegisterGather();
  cpu::RegisterImage();
  cpu::RegisterIntegers();
  cpu::RegisterLogic();
  cpu::RegisterPooling();
  cpu::RegisterProducts();
  cpu::RegisterReductions();
  cpu::RegisterShapes();
  cpu::RegisterSlicing();
  cpu::RegisterSparse();
  cpu::RegisterText();
}

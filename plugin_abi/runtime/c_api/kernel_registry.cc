// Collects what plugins register. The host decides which kernel runs a node.
#include <mutex>

#include "c_api/kernel.h"
#include "c_api/wire.h"
#include "tfhost/extensions.h"

namespace wire = tfhost::wire;

namespace {

struct Registry {
  std::mutex mutex;
  std::vector<const TF_KernelBuilder*> kernels;
  std::vector<const TF_OpDefinitionBuilder*> ops;
  size_t kernels_claimed = 0;
  size_t ops_claimed = 0;
  // These two last for one TF_InitKernel.
  TF_Buffer* (*list_ops)() = nullptr;
  bool accepts_unaligned = false;
};

// Never destroyed: plugins call in from their own static destructors.
Registry& registry = *new Registry;

std::string Text(const char* text) { return text == nullptr ? "" : text; }

std::string Item(const char* key, const std::string& value) { return key + ('=' + value) + '\0'; }

enum KernelDefField { kOp = 1, kDevice, kConstraint, kHostMemory, kLabel, kPriority };
enum ConstraintField { kName = 1, kAllowed = 2, kList = 1 };

void DecodeConstraint(std::string_view constraint, TF_KernelBuilder& kernel) {
  const std::string name(wire::BytesOf(constraint, kName));
  std::string_view list = wire::BytesOf(wire::BytesOf(constraint, kAllowed), kList);
  for (wire::Field types; wire::ReadField(list, types);) {
    wire::ForEachVarint(types, [&](uint64_t dtype) {
      if (dtype <= TF_FLOAT4_E2M1FN) kernel.constraints.emplace(name, TF_DataType(dtype));
    });
  }
}

// Replaces all that the builder says but its functions. False if `def` is damaged.
bool DecodeKernelDef(std::string_view def, TF_KernelBuilder& kernel) {
  kernel.op = wire::BytesOf(def, kOp);
  kernel.device = wire::BytesOf(def, kDevice);
  kernel.label = wire::BytesOf(def, kLabel);
  kernel.priority = 0;
  kernel.constraints.clear();
  kernel.host_memory.clear();
  for (wire::Field field; wire::ReadField(def, field);) {
    if (field.number == kConstraint) DecodeConstraint(field.bytes, kernel);
    if (field.number == kHostMemory) kernel.host_memory.emplace_back(field.bytes);
    if (field.number == kPriority) kernel.priority = static_cast<int32_t>(field.integer);
  }
  return def.empty();
}

std::string EncodeKernelDef(const TF_KernelBuilder& kernel) {
  std::string def = wire::BytesField(kOp, kernel.op) + wire::BytesField(kDevice, kernel.device);
  for (const auto& [name, dtype] : kernel.constraints) {
    const std::string types = wire::IntegerField(tfhost::Attribute::kType, dtype);
    const std::string allowed = wire::BytesField(kAllowed, wire::BytesField(kList, types));
    def += wire::BytesField(kConstraint, wire::BytesField(kName, name) + allowed);
  }
  for (const std::string& name : kernel.host_memory) def += wire::BytesField(kHostMemory, name);
  return def + wire::BytesField(kLabel, kernel.label) +
         wire::IntegerField(kPriority, kernel.priority);
}

TF_Buffer* ListKernels(const char* op, TF_Status* status) {
  const std::lock_guard lock(registry.mutex);
  std::string list;
  for (const TF_KernelBuilder* kernel : registry.kernels) {
    if (op == nullptr || kernel->op == op) list += wire::BytesField(1, EncodeKernelDef(*kernel));
  }
  tfhost::SetOk(status);
  return wire::ToBuffer(list);
}

void SetFlag(TF_OpDefinitionBuilder* builder, const char* flag, bool value) {
  builder->description += Item(flag, value ? "1" : "");
}

}  // namespace

TF_KernelBuilder* TF_NewKernelBuilder(const char* op_name, const char* device,
                                      void* (*create)(TF_OpKernelConstruction*),
                                      void (*compute)(void*, TF_OpKernelContext*),
                                      void (*destroy)(void*)) {
  auto* builder = new TF_KernelBuilder;
  builder->op = Text(op_name);
  builder->device = Text(device);
  builder->create = create;
  builder->compute = compute;
  builder->destroy = destroy;
  return builder;
}

TF_KernelBuilder* TF_NewAsyncKernelBuilder(const char* op_name, const char* device,
                                           void* (*create)(TF_OpKernelConstruction*),
                                           void (*compute)(void*, TF_OpKernelContext*,
                                                           TF_AsyncOpKernelDoneCallback*),
                                           void (*destroy)(void*)) {
  TF_KernelBuilder* builder = TF_NewKernelBuilder(op_name, device, create, nullptr, destroy);
  builder->compute_async = compute;
  return builder;
}

void TF_KernelBuilder_TypeConstraint(TF_KernelBuilder* builder, const char* attr_name,
                                     TF_DataType dtype, TF_Status* status) {
  builder->constraints.emplace(Text(attr_name), dtype);
  tfhost::SetOk(status);
}

void TF_KernelBuilder_Priority(TF_KernelBuilder* builder, int32_t priority) {
  builder->priority = priority;
}

void TF_KernelBuilder_Label(TF_KernelBuilder* builder, const char* label) {
  builder->label = Text(label);
}

void TF_KernelBuilder_HostMemory(TF_KernelBuilder* builder, const char* arg_name) {
  builder->host_memory.push_back(Text(arg_name));
}

void TF_RegisterKernelBuilder(const char*, TF_KernelBuilder* builder, TF_Status* status) {
  const std::lock_guard lock(registry.mutex);
  builder->accepts_unaligned = registry.accepts_unaligned;
  registry.kernels.push_back(builder);
  tfhost::SetOk(status);
}

void TF_RegisterKernelBuilderWithKernelDef(const char* kernel_def, const char* name,
                                           TF_KernelBuilder* builder, TF_Status* status) {
  if (kernel_def == nullptr || DecodeKernelDef(kernel_def, *builder)) {
    return TF_RegisterKernelBuilder(name, builder, status);
  }
  delete builder;
  tfhost::SetStatus(status, TF_INVALID_ARGUMENT, "the KernelDef of " + Text(name) + " is damaged");
}

void TF_DeleteKernelBuilder(TF_KernelBuilder* builder) { delete builder; }

void TFHost_AcceptUnalignedTensors() {
  const std::lock_guard lock(registry.mutex);
  registry.accepts_unaligned = true;
}

TF_Buffer* TF_GetAllRegisteredKernels(TF_Status* status) { return ListKernels(nullptr, status); }

TF_Buffer* TF_GetRegisteredKernelsForOp(const char* op_name, TF_Status* status) {
  return ListKernels(op_name, status);
}

TF_OpDefinitionBuilder* TF_NewOpDefinitionBuilder(const char* op_name) {
  return new TF_OpDefinitionBuilder{Text(op_name), Item("name", Text(op_name))};
}

void TF_RegisterOpDefinition(TF_OpDefinitionBuilder* builder, TF_Status* status) {
  const std::lock_guard lock(registry.mutex);
  registry.ops.push_back(builder);
  tfhost::SetOk(status);
}

void TF_DeleteOpDefinitionBuilder(TF_OpDefinitionBuilder* builder) { delete builder; }

void TF_OpDefinitionBuilderAddAttr(TF_OpDefinitionBuilder* builder, const char* spec) {
  builder->description += Item("attr", Text(spec));
}

void TF_OpDefinitionBuilderAddInput(TF_OpDefinitionBuilder* builder, const char* spec) {
  builder->description += Item("input", Text(spec));
}

void TF_OpDefinitionBuilderAddOutput(TF_OpDefinitionBuilder* builder, const char* spec) {
  builder->description += Item("output", Text(spec));
}

void TF_OpDefinitionBuilderSetIsStateful(TF_OpDefinitionBuilder* builder, bool is) {
  SetFlag(builder, "is_stateful", is);
}

void TF_OpDefinitionBuilderSetIsCommutative(TF_OpDefinitionBuilder* builder, bool is) {
  SetFlag(builder, "is_commutative", is);
}

void TF_OpDefinitionBuilderSetIsAggregate(TF_OpDefinitionBuilder* builder, bool is) {
  SetFlag(builder, "is_aggregate", is);
}

void TF_OpDefinitionBuilderSetAllowsUninitializedInput(TF_OpDefinitionBuilder* builder,
                                                       bool allows) {
  SetFlag(builder, "allows_uninitialized_input", allows);
}

void TF_OpDefinitionBuilderDeprecated(TF_OpDefinitionBuilder* builder, int version,
                                      const char* explanation) {
  builder->description += Item("removed_in", std::to_string(version));
  builder->description += Item("explanation", Text(explanation));
}

void TF_OpDefinitionBuilderSetShapeInferenceFunction(TF_OpDefinitionBuilder* builder,
                                                     void (*infer)(TF_ShapeInferenceContext*,
                                                                   TF_Status*)) {
  builder->infer = infer;
  SetFlag(builder, "has_shape_function", infer != nullptr);
}

TF_Buffer* TF_GetAllOpList() {
  std::string list;
  if (TF_Buffer* known = registry.list_ops ? registry.list_ops() : nullptr) {
    list.assign(static_cast<const char*>(known->data), known->length);
    TF_DeleteBuffer(known);
  }
  // The host has yet to parse the newest ones, which are listed by name alone.
  const std::lock_guard lock(registry.mutex);
  for (size_t i = registry.ops_claimed; i < registry.ops.size(); ++i) {
    list += wire::BytesField(1, wire::BytesField(1, registry.ops[i]->name));
  }
  return wire::ToBuffer(list);
}

void tfhost_init_kernels(void (*entry)(), TF_Buffer* (*list_ops)(), TF_Status* status) {
  registry.list_ops = list_ops;
  tfhost::Guarded(status, entry);
  registry.list_ops = nullptr;
  registry.accepts_unaligned = false;
}

const TF_KernelBuilder* tfhost_next_kernel() {
  const std::lock_guard lock(registry.mutex);
  if (registry.kernels_claimed == registry.kernels.size()) return nullptr;
  return registry.kernels[registry.kernels_claimed++];
}

const TF_OpDefinitionBuilder* tfhost_next_op() {
  const std::lock_guard lock(registry.mutex);
  if (registry.ops_claimed == registry.ops.size()) return nullptr;
  return registry.ops[registry.ops_claimed++];
}

TF_Buffer* tfhost_describe_kernel(const TF_KernelBuilder* builder) {
  std::string text = Item("op", builder->op) + Item("device", builder->device) +
                     Item("label", builder->label) +
                     Item("priority", std::to_string(builder->priority)) +
                     Item("computes", builder->compute || builder->compute_async ? "1" : "");
  for (const auto& [name, dtype] : builder->constraints) {
    text += Item("constraint", name + ':' + std::to_string(dtype));
  }
  return wire::ToBuffer(text);
}

TF_Buffer* tfhost_describe_op(const TF_OpDefinitionBuilder* builder) {
  return wire::ToBuffer(builder->description);
}

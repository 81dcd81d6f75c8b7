// A node as a kernel's `create` sees it.
#include <cstring>

#include "c_api/kernel.h"
#include "c_api/wire.h"

namespace wire = tfhost::wire;
using tfhost::Attribute;
using tfhost::SetStatus;

namespace {

enum NodeField { kName = 1, kOp = 2, kInput = 3, kAttr = 5, kKey = 1, kValue = 2 };
enum AttrField { kList = 1, kFunctionInList = 9 };

void AddItems(const wire::Field& field, Attribute& attribute) {
  const bool is_function = attribute.is_list && field.number == kFunctionInList;
  attribute.kind = is_function ? Attribute::kFunction : static_cast<Attribute::Kind>(field.number);
  switch (attribute.kind) {
    case Attribute::kInt:
    case Attribute::kBool:
    case Attribute::kType:
      wire::ForEachVarint(field, [&](uint64_t value) { attribute.integers.push_back(value); });
      break;
    case Attribute::kFloat:
      for (size_t at = 0; at + sizeof(float) <= field.bytes.size(); at += sizeof(float)) {
        std::memcpy(&attribute.floats.emplace_back(), &field.bytes[at], sizeof(float));
      }
      break;
    default:
      attribute.encoded.push_back(field.bytes);
  }
}

void AddAttribute(std::string_view entry, TF_OpKernelConstruction& node) {
  std::string_view name;
  Attribute attribute;
  for (wire::Field part; wire::ReadField(entry, part);) {
    if (part.number == kKey) name = part.bytes;
    wire::Field value;
    if (part.number != kValue || !wire::ReadField(part.bytes, value)) continue;
    attribute.is_list = value.number == kList;
    if (!attribute.is_list) {
      AddItems(value, attribute);
      continue;
    }
    for (wire::Field items; wire::ReadField(value.bytes, items);) AddItems(items, attribute);
  }
  node.attributes.emplace(name, std::move(attribute));
}

std::vector<tfhost::NodeInfo::Argument> ParseArguments(std::string_view text) {
  std::vector<tfhost::NodeInfo::Argument> arguments;
  for (int start = 0; !text.empty(); start = arguments.back().stop) {
    const std::string word(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    const size_t colon = word.find(':');
    const bool is_list = colon != std::string::npos;
    const int count = is_list ? std::stoi(word.substr(colon + 1)) : 1;
    arguments.push_back({word.substr(0, colon), start, start + count, is_list});
  }
  return arguments;
}

std::string KindName(Attribute::Kind kind, bool is_list) {
  constexpr const char* kNames[] = {"",     "",      "string", "int",         "float", "bool",
                                    "type", "shape", "tensor", "placeholder", "func"};
  return is_list ? std::string("list(") + kNames[kind] + ")" : kNames[kind];
}

const Attribute* Find(TF_OpKernelConstruction* node, const char* name, TF_Status* status) {
  const auto found = node->attributes.find(name);
  if (found == node->attributes.end()) {
    SetStatus(status, TF_NOT_FOUND, std::string("there is no attribute '") + name + "'");
    return nullptr;
  }
  tfhost::SetOk(status);
  return &found->second;
}

const Attribute* Find(TF_OpKernelConstruction* node, const char* name, Attribute::Kind kind,
                      bool is_list, TF_Status* status) {
  const Attribute* found = Find(node, name, status);
  if (found == nullptr) return nullptr;
  const bool is_empty_list = is_list && found->kind == Attribute::kNone;
  if (found->is_list == is_list && (found->kind == kind || is_empty_list)) return found;
  SetStatus(status, TF_INVALID_ARGUMENT,
            std::string("the attribute '") + name + "' is of kind " +
                KindName(found->kind, found->is_list) + ", not " + KindName(kind, is_list));
  return nullptr;
}

// TensorFlow's getters of sizes and of lists of numbers have another code for an absent attribute.
void AbsenceIsInvalid(TF_Status* status) {
  if (status->code == TF_NOT_FOUND) status->code = TF_INVALID_ARGUMENT;
}

size_t AtMost(int limit, size_t count) { return std::min<size_t>(std::max(limit, 0), count); }

template <typename T>
void GetIntegers(TF_OpKernelConstruction* node, const char* name, Attribute::Kind kind,
                 bool is_list, T* values, int max_values, TF_Status* status) {
  const Attribute* found = Find(node, name, kind, is_list, status);
  if (is_list) AbsenceIsInvalid(status);
  for (size_t i = 0; found && i < AtMost(max_values, found->integers.size()); ++i) {
    const int64_t value = found->integers[i];
    if (std::is_same_v<T, int32_t> && value != static_cast<int32_t>(value)) {
      return SetStatus(status, TF_INVALID_ARGUMENT,
                       std::string("the attribute '") + name + "' holds " + std::to_string(value) +
                           ", which does not fit in 32 bits");
    }
    values[i] = static_cast<T>(value);
  }
}

void GetFloats(TF_OpKernelConstruction* node, const char* name, bool is_list, float* values,
               int max_values, TF_Status* status) {
  if (const Attribute* found = Find(node, name, Attribute::kFloat, is_list, status)) {
    std::copy_n(found->floats.begin(), AtMost(max_values, found->floats.size()), values);
  }
  if (is_list) AbsenceIsInvalid(status);
}

void GetTensors(TF_OpKernelConstruction* node, const char* name, bool is_list, TF_Tensor** values,
                int max_values, TF_Status* status) {
  const Attribute* found = Find(node, name, Attribute::kTensor, is_list, status);
  if (found == nullptr) return;
  if (found->shared) {
    const bool suits = node->accepts_unaligned || TF_TensorIsAligned(&*found->shared);
    *values = new TF_Tensor(suits ? *found->shared : tfhost::CopyToHeap(*found->shared));
    return;
  }
  std::vector<TF_Tensor> tensors(AtMost(max_values, found->encoded.size()));
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (!tfhost::DecodeTensor(found->encoded[i], tensors[i], status)) return;
  }
  for (TF_Tensor& tensor : tensors) *values++ = new TF_Tensor(std::move(tensor));
}

}  // namespace

TF_OpKernelConstruction* tfhost_new_node(const char* node_def, size_t size, const int* types,
                                         int num_inputs, int num_outputs, const char* arguments,
                                         int producer) {
  auto* result = new TF_OpKernelConstruction;
  tfhost::NodeInfo& node = result->node;
  std::string_view rest = result->node_def.assign(node_def, size);
  for (wire::Field field; wire::ReadField(rest, field);) {
    if (field.number == kName) node.name = field.bytes;
    if (field.number == kOp) node.op = field.bytes;
    if (field.number == kInput) node.input_names.emplace_back(field.bytes);
    if (field.number == kAttr) AddAttribute(field.bytes, *result);
  }
  for (int i = 0; i < num_inputs + num_outputs; ++i) {
    const bool is_reference = types[i] > tfhost::kReferenceOffset;
    (i < num_inputs ? node.input_types : node.output_types)
        .push_back(is_reference ? TF_RESOURCE : static_cast<TF_DataType>(types[i]));
    node.declared_types.push_back(types[i]);
  }
  const std::string_view names = arguments;
  const size_t end = std::min(names.find(';'), names.size());
  node.arguments = ParseArguments(names.substr(0, end));
  node.results = ParseArguments(names.substr(std::min(end + 1, names.size())));
  node.producer = producer;
  return result;
}

void tfhost_node_add_tensor(TF_OpKernelConstruction* node, const char* name, TF_Tensor* tensor) {
  Attribute& attribute = node->attributes[name];
  attribute.kind = Attribute::kTensor;
  attribute.shared = std::move(*tensor);
  delete tensor;
}

void tfhost_delete_node(TF_OpKernelConstruction* node) { delete node; }

void TF_OpKernelConstruction_Failure(TF_OpKernelConstruction* node, TF_Status* status) {
  if (node->status.code == TF_OK) node->status = *status;
}

TF_StringView TF_OpKernelConstruction_GetName(TF_OpKernelConstruction* node) {
  return {node->node.name.c_str(), node->node.name.size()};
}

TF_Buffer* TF_OpKernelConstruction_GetNodeDef(TF_OpKernelConstruction* node, TF_Status* status) {
  std::string node_def = node->node_def;
  for (const auto& [name, attribute] : node->attributes) {
    if (!attribute.shared) continue;
    const std::string value =
        wire::BytesField(Attribute::kTensor, tfhost::EncodeTensor(*attribute.shared));
    node_def +=
        wire::BytesField(kAttr, wire::BytesField(kKey, name) + wire::BytesField(kValue, value));
  }
  tfhost::SetOk(status);
  return wire::ToBuffer(node_def);
}

bool TF_OpKernelConstruction_HasAttr(TF_OpKernelConstruction* node, const char* name, TF_Status*) {
  return node->attributes.count(name) != 0;
}

void TF_OpKernelConstruction_GetAttrSize(TF_OpKernelConstruction* node, const char* name,
                                         int32_t* list_size, int32_t* total_size,
                                         TF_Status* status) {
  *list_size = *total_size = -1;
  const Attribute* found = Find(node, name, status);
  if (found == nullptr) return AbsenceIsInvalid(status);
  if (found->is_list) {
    *list_size = found->integers.size() + found->floats.size() + found->encoded.size();
  }
  // An empty list may be one of strings, for which callers allocate `total_size` bytes.
  if (found->kind == Attribute::kString || found->kind == Attribute::kNone) {
    *total_size = 0;
    for (std::string_view text : found->encoded) *total_size += text.size();
  } else if (found->kind == Attribute::kShape) {
    *total_size = 0;
    for (std::string_view shape : found->encoded) {
      const auto dims = tfhost::DecodeShape(shape);
      *total_size += dims ? static_cast<int>(dims->size()) : found->is_list ? 0 : -1;
    }
  }
}

void TF_OpKernelConstruction_GetAttrType(TF_OpKernelConstruction* node, const char* name,
                                         TF_DataType* value, TF_Status* status) {
  GetIntegers(node, name, Attribute::kType, false, value, 1, status);
}

void TF_OpKernelConstruction_GetAttrInt32(TF_OpKernelConstruction* node, const char* name,
                                          int32_t* value, TF_Status* status) {
  GetIntegers(node, name, Attribute::kInt, false, value, 1, status);
}

void TF_OpKernelConstruction_GetAttrInt64(TF_OpKernelConstruction* node, const char* name,
                                          int64_t* value, TF_Status* status) {
  GetIntegers(node, name, Attribute::kInt, false, value, 1, status);
}

void TF_OpKernelConstruction_GetAttrBool(TF_OpKernelConstruction* node, const char* name,
                                         TF_Bool* value, TF_Status* status) {
  GetIntegers(node, name, Attribute::kBool, false, value, 1, status);
}

void TF_OpKernelConstruction_GetAttrFloat(TF_OpKernelConstruction* node, const char* name,
                                          float* value, TF_Status* status) {
  GetFloats(node, name, false, value, 1, status);
}

void TF_OpKernelConstruction_GetAttrTensor(TF_OpKernelConstruction* node, const char* name,
                                           TF_Tensor** value, TF_Status* status) {
  GetTensors(node, name, false, value, 1, status);
}

void TF_OpKernelConstruction_GetAttrString(TF_OpKernelConstruction* node, const char* name,
                                           char* value, size_t max_length, TF_Status* status) {
  if (const Attribute* found = Find(node, name, Attribute::kString, false, status)) {
    found->encoded[0].copy(value, max_length);
  }
}

void TF_OpKernelConstruction_GetAttrTensorShape(TF_OpKernelConstruction* node, const char* name,
                                                int64_t* dims, size_t num_dims, TF_Status* status) {
  const Attribute* found = Find(node, name, Attribute::kShape, false, status);
  if (found == nullptr) return;
  const auto shape = tfhost::DecodeShape(found->encoded[0]);
  // For an unknown rank, callers pass on the -1 that they were told.
  if (num_dims != (shape ? shape->size() : SIZE_MAX)) {
    return SetStatus(
        status, TF_INVALID_ARGUMENT,
        std::string("the shape '") + name + "' does not have rank " + std::to_string(num_dims));
  }
  if (shape) std::copy(shape->begin(), shape->end(), dims);
}

TF_Buffer* TF_OpKernelConstruction_GetAttrFunction(TF_OpKernelConstruction* node, const char* name,
                                                   TF_Status* status) {
  const Attribute* found = Find(node, name, Attribute::kFunction, false, status);
  return found == nullptr ? nullptr : wire::ToBuffer(found->encoded[0]);
}

void TF_OpKernelConstruction_GetAttrTypeList(TF_OpKernelConstruction* node, const char* name,
                                             TF_DataType* values, int max_values,
                                             TF_Status* status) {
  GetIntegers(node, name, Attribute::kType, true, values, max_values, status);
}

void TF_OpKernelConstruction_GetAttrInt32List(TF_OpKernelConstruction* node, const char* name,
                                              int32_t* values, int max_values, TF_Status* status) {
  GetIntegers(node, name, Attribute::kInt, true, values, max_values, status);
}

void TF_OpKernelConstruction_GetAttrInt64List(TF_OpKernelConstruction* node, const char* name,
                                              int64_t* values, int max_values, TF_Status* status) {
  GetIntegers(node, name, Attribute::kInt, true, values, max_values, status);
}

void TF_OpKernelConstruction_GetAttrBoolList(TF_OpKernelConstruction* node, const char* name,
                                             TF_Bool* values, int max_values, TF_Status* status) {
  GetIntegers(node, name, Attribute::kBool, true, values, max_values, status);
}

void TF_OpKernelConstruction_GetAttrFloatList(TF_OpKernelConstruction* node, const char* name,
                                              float* values, int max_values, TF_Status* status) {
  GetFloats(node, name, true, values, max_values, status);
}

void TF_OpKernelConstruction_GetAttrTensorList(TF_OpKernelConstruction* node, const char* name,
                                               TF_Tensor** values, int max_values,
                                               TF_Status* status) {
  GetTensors(node, name, true, values, max_values, status);
}

void TF_OpKernelConstruction_GetAttrStringList(TF_OpKernelConstruction* node, const char* name,
                                               char** values, size_t* lengths, int max_values,
                                               void* storage, size_t storage_size,
                                               TF_Status* status) {
  const Attribute* found = Find(node, name, Attribute::kString, true, status);
  size_t used = 0;
  for (size_t i = 0; found && i < AtMost(max_values, found->encoded.size()); ++i) {
    const std::string_view text = found->encoded[i];
    if (text.size() > storage_size - used) {
      return SetStatus(status, TF_INVALID_ARGUMENT,
                       std::string("the storage is too small for the strings of '") + name + "'");
    }
    values[i] = static_cast<char*>(storage) + used;
    lengths[i] = text.copy(values[i], text.size());
    used += lengths[i];
  }
}

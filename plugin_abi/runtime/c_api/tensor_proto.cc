// Tensors and shapes to and from their protocol buffers.
#include <cstring>
#include <new>

#include "c_api/tensor.h"
#include "c_api/wire.h"

namespace tfhost {
namespace {

enum ShapeField { kDim = 2, kUnknownRank = 3, kDimSize = 1 };
enum TensorField {
  kDtype = 1,
  kShape = 2,
  kContent = 4,
  kFloats = 5,
  kDoubles = 6,
  kInts = 7,
  kStrings = 8,
  kComplex64s = 9,
  kInt64s = 10,
  kBools = 11,
  kComplex128s = 12,
  kHalves = 13,
  kUint32s = 16,
  kUint64s = 17,
  kFloat8s = 18,
};

bool Refuse(TF_Status* status, const char* reason, TF_Code code = TF_INVALID_ARGUMENT) {
  TF_SetStatus(status, code, (std::string("TF_TensorFromProto: ") + reason).c_str());
  return false;
}

// The listed values as they lie in memory.
std::string ListedValues(std::string_view proto, size_t element_size) {
  std::string values;
  for (wire::Field field; wire::ReadField(proto, field);) {
    switch (field.number) {
      case kFloats:
      case kDoubles:
      case kComplex64s:
      case kComplex128s:
      case kFloat8s:
        values.append(field.bytes);
        break;
      case kInts:
      case kInt64s:
      case kBools:
      case kHalves:
      case kUint32s:
      case kUint64s:
        wire::ForEachVarint(field, [&](uint64_t value) {
          values.append(reinterpret_cast<char*>(&value), std::min(element_size, sizeof value));
        });
    }
  }
  return values;
}

// In both, the last value that is listed stands for all the rest.
void FillNumbers(std::string_view proto, TF_Tensor& tensor) {
  const size_t size = ElementSize(tensor.dtype);
  std::string values = ListedValues(proto, size);
  values.resize(std::max(values.size() / size, size_t{1}) * size);
  const size_t bytes = tensor.bytes();
  for (size_t at = values.copy(tensor.data<char>(), bytes); at < bytes; at += size) {
    std::memcpy(tensor.data<char>() + at, &values[values.size() - size], size);
  }
}

void FillStrings(std::string_view proto, TF_Tensor& tensor) {
  std::string_view value;
  for (int64_t i = 0; i < tensor.dims.elements(); ++i) {
    for (wire::Field field; wire::ReadField(proto, field);) {
      if (field.number != kStrings) continue;
      value = field.bytes;
      break;
    }
    TF_StringCopy(tensor.data<TF_TString>() + i, value.data(), value.size());
  }
}

}  // namespace

std::optional<std::vector<int64_t>> DecodeShape(std::string_view proto) {
  std::vector<int64_t> dims;
  for (wire::Field field; wire::ReadField(proto, field);) {
    if (field.number == kUnknownRank && field.integer != 0) return std::nullopt;
    if (field.number != kDim) continue;
    dims.push_back(0);
    for (wire::Field part; wire::ReadField(field.bytes, part);) {
      if (part.number == kDimSize) dims.back() = static_cast<int64_t>(part.integer);
    }
  }
  return dims;
}

bool DecodeTensor(std::string_view proto, TF_Tensor& tensor, TF_Status* status) {
  uint64_t type_number = 0;
  std::string_view shape, content, rest = proto;
  for (wire::Field field; wire::ReadField(rest, field);) {
    if (field.number == kDtype) type_number = field.integer;
    if (field.number == kShape) shape = field.bytes;
    if (field.number == kContent) content = field.bytes;
  }
  if (!rest.empty() || type_number > TF_FLOAT4_E2M1FN) return Refuse(status, "not a TensorProto");
  const auto dtype = static_cast<TF_DataType>(type_number);
  const auto dims = DecodeShape(shape);
  const auto bytes = dims ? ByteSize(dtype, dims->data(), dims->size()) : std::nullopt;
  if (!bytes) return Refuse(status, "no tensor here can have that type and shape");
  if (!content.empty() && (dtype == TF_STRING || content.size() != *bytes)) {
    return Refuse(status, "the content does not fit the type and shape");
  }
  try {
    tensor = {dtype, Dims(*dims), NewStorage(dtype, *bytes)};
  } catch (const std::bad_alloc&) {
    return Refuse(status, "out of memory", TF_RESOURCE_EXHAUSTED);
  }
  if (!content.empty()) {
    content.copy(tensor.data<char>(), content.size());
  } else if (dtype == TF_STRING) {
    FillStrings(proto, tensor);
  } else {
    FillNumbers(proto, tensor);
  }
  TF_SetStatus(status, TF_OK, "");
  return true;
}

std::string EncodeTensor(const TF_Tensor& tensor) {
  std::string shape;
  for (int64_t size : tensor.dims) {
    shape += wire::BytesField(kDim, wire::IntegerField(kDimSize, size));
  }
  std::string proto = wire::IntegerField(kDtype, tensor.dtype) + wire::BytesField(kShape, shape);
  if (tensor.dtype != TF_STRING) {
    return proto + wire::BytesField(kContent, {tensor.data<char>(), tensor.bytes()});
  }
  for (int64_t i = 0; i < tensor.dims.elements(); ++i) {
    const TF_TString* string = tensor.data<TF_TString>() + i;
    proto +=
        wire::BytesField(kStrings, {TF_StringGetDataPointer(string), TF_StringGetSize(string)});
  }
  return proto;
}

}  // namespace tfhost

void TF_TensorFromProto(const TF_Buffer* from, TF_Tensor* to, TF_Status* status) {
  tfhost::DecodeTensor({static_cast<const char*>(from->data), from->length}, *to, status);
}

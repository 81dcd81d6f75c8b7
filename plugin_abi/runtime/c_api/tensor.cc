#include "c_api/tensor.h"

#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <cstring>
#include <iterator>
#include <new>
#include <typeinfo>

#include "host/values.h"

namespace tfhost {
namespace {

struct TypeInfo {
  const char* name;
  size_t size;
};

// Indexed by TF_DataType.
constexpr TypeInfo kTypes[] = {{"an invalid type", 0},
                               {"float32", 4},
                               {"float64", 8},
                               {"int32", 4},
                               {"uint8", 1},
                               {"int16", 2},
                               {"int8", 1},
                               {"string", sizeof(TF_TString)},
                               {"complex64", 8},
                               {"int64", 8},
                               {"bool", 1},
                               {"qint8", 1},
                               {"quint8", 1},
                               {"qint32", 4},
                               {"bfloat16", 2},
                               {"qint16", 2},
                               {"quint16", 2},
                               {"uint16", 2},
                               {"complex128", 16},
                               {"float16", 2},
                               {"resource", 0},
                               {"variant", 0},
                               {"uint32", 4},
                               {"uint64", 8},
                               {"float8_e5m2", 1},
                               {"float8_e4m3fn", 1},
                               {"float8_e4m3fnuz", 1},
                               {"float8_e4m3b11fnuz", 1},
                               {"float8_e5m2fnuz", 1},
                               {"int4", 1},
                               {"uint4", 1},
                               {"int2", 1},
                               {"uint2", 1},
                               {"float4_e2m1fn", 1}};

const TypeInfo& InfoOf(size_t dtype) { return kTypes[dtype < std::size(kTypes) ? dtype : 0]; }

constexpr size_t kMaxBytes = size_t{1} << 46;

// Shapes and counters live beside their reference count, in one allocation.
struct SmallStorage : Storage {
  explicit SmallStorage(size_t bytes) {
    data = room + -reinterpret_cast<uintptr_t>(room) % kAlignment;
    size = bytes;
    owned = true;
  }
  char room[2 * kAlignment];
};

struct StringStorage : HeapStorage {
  explicit StringStorage(size_t bytes) : HeapStorage(bytes) { std::memset(data, 0, bytes); }
  ~StringStorage() override {
    auto* strings = static_cast<TF_TString*>(data);
    for (size_t i = 0; i < size / sizeof(TF_TString); ++i) TF_StringDealloc(&strings[i]);
  }
};

struct BorrowedStorage final : Storage {
  BorrowedStorage(void* memory, size_t length, TFHost_Deallocator deallocator, void* arg)
      : deallocator(deallocator), arg(arg) {
    data = memory;
    size = length;
  }
  ~BorrowedStorage() override {
    if (deallocator != nullptr) deallocator(data, size, arg);
  }
  const TFHost_Deallocator deallocator;
  void* const arg;
};

}  // namespace

int64_t Dims::elements() const {
  uint64_t count = 1;
  for (int64_t size : *this) count *= size;
  return static_cast<int64_t>(count);
}

std::string Dims::text() const {
  std::string text;
  for (int64_t size : *this) {
    text += (text.empty() ? "" : ", ") + (size == -1 ? "?" : std::to_string(size));
  }
  return "[" + text + "]";
}

// Aligning by hand uses malloc's per-thread cache, which posix_memalign bypasses. But the plugin
// checker has glibc watch the end of each block for an overrun, and there it must have no slack.
HeapStorage::HeapStorage(size_t bytes) {
  static const size_t slack = std::getenv("MALLOC_CHECK_") ? 0 : kAlignment;
  if (bytes > kMaxBytes) throw std::bad_alloc();
  if (slack != 0) {
    block_ = std::malloc(bytes + slack);
  } else if (posix_memalign(&block_, kAlignment, std::max<size_t>(bytes, 1)) != 0) {
    block_ = nullptr;
  }
  if (block_ == nullptr) throw std::bad_alloc();
  data = static_cast<char*>(block_) + -reinterpret_cast<uintptr_t>(block_) % kAlignment;
  size = bytes;
  owned = true;
  ASAN_POISON_MEMORY_REGION(block_, bytes + slack);
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
}

HeapStorage::~HeapStorage() { std::free(block_); }

size_t ElementSize(TF_DataType dtype) { return InfoOf(dtype).size; }

std::string TypeName(TF_DataType dtype) { return InfoOf(dtype).name; }

std::optional<size_t> ByteSize(TF_DataType dtype, const int64_t* dims, int rank) {
  size_t bytes = ElementSize(dtype);
  if (bytes == 0 || rank < 0) return std::nullopt;
  bool is_empty = false;
  for (int axis = 0; axis < rank; ++axis) {
    is_empty |= dims[axis] == 0;
    if (dims[axis] < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(dims[axis], 1), &bytes)) {
      return std::nullopt;
    }
  }
  if (is_empty) return 0;
  return bytes <= kMaxBytes ? std::optional(bytes) : std::nullopt;
}

std::shared_ptr<Storage> NewStorage(TF_DataType dtype, size_t bytes) {
  if (dtype == TF_STRING) return std::make_shared<StringStorage>(bytes);
  if (bytes <= kAlignment) return std::make_shared<SmallStorage>(bytes);
  return std::make_shared<HeapStorage>(bytes);
}

void CopyElements(const TF_Tensor& from, int64_t from_start, TF_Tensor& to, int64_t to_start,
                  int64_t count) {
  if (from.dtype != TF_STRING) {
    const size_t size = ElementSize(from.dtype);
    std::copy_n(from.data<char>() + from_start * size, count * size,
                to.data<char>() + to_start * size);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const TF_TString* string = from.data<TF_TString>() + from_start + i;
    TF_StringCopy(to.data<TF_TString>() + to_start + i, TF_StringGetDataPointer(string),
                  TF_StringGetSize(string));
  }
}

TF_Tensor CopyToHeap(const TF_Tensor& tensor) {
  TF_Tensor copy{tensor.dtype, tensor.dims, NewStorage(tensor.dtype, tensor.bytes())};
  CopyElements(tensor, 0, copy, 0, tensor.dims.elements());
  return copy;
}

}  // namespace tfhost

using tfhost::ByteSize;
using tfhost::Dims;

size_t TF_DataTypeSize(TF_DataType dtype) {
  return dtype == TF_STRING ? 0 : tfhost::ElementSize(dtype);
}

TF_Tensor* tfhost_wrap_tensor(TF_DataType dtype, const int64_t* dims, int num_dims, void* data,
                              size_t length, void (*deallocator)(void*, size_t, void*), void* arg) {
  auto storage = std::make_shared<tfhost::BorrowedStorage>(data, length, deallocator, arg);
  const std::optional<size_t> bytes = ByteSize(dtype, dims, num_dims);
  if (!bytes || *bytes > length) return nullptr;
  return new TF_Tensor{dtype, Dims(dims, num_dims), std::move(storage), length - *bytes};
}

TF_Tensor* TF_NewTensor(TF_DataType dtype, const int64_t* dims, int num_dims, void* data,
                        size_t length, void (*deallocator)(void*, size_t, void*), void* arg) {
  TF_Tensor* tensor = tfhost_wrap_tensor(dtype, dims, num_dims, data, length, deallocator, arg);
  if (tensor == nullptr || dtype == TF_STRING || TF_TensorIsAligned(tensor)) return tensor;
  TF_Tensor* copy = TF_AllocateTensor(dtype, dims, num_dims, length);
  if (copy != nullptr) std::copy_n(tensor->data<char>(), length, copy->data<char>());
  delete tensor;
  return copy;
}

TF_Tensor* tfhost_new_handle(TF_DataType dtype, void* data, TFHost_Deallocator deallocator,
                             void* arg) {
  auto storage = std::make_shared<tfhost::BorrowedStorage>(data, 0, deallocator, arg);
  return new TF_Tensor{dtype, {}, std::move(storage)};
}

void* tfhost_deallocator_arg(const TF_Tensor* tensor, TFHost_Deallocator deallocator) {
  const tfhost::Storage& storage = *tensor->storage;
  if (storage.owned || typeid(storage) != typeid(tfhost::BorrowedStorage)) return nullptr;
  const auto& borrowed = static_cast<const tfhost::BorrowedStorage&>(storage);
  return borrowed.deallocator == deallocator ? borrowed.arg : nullptr;
}

TF_Tensor* tfhost_share_tensor(const TF_Tensor* tensor) { return new TF_Tensor(*tensor); }

TF_Tensor* TF_AllocateTensor(TF_DataType dtype, const int64_t* dims, int num_dims, size_t length) {
  const std::optional<size_t> bytes = ByteSize(dtype, dims, num_dims);
  if (!bytes) return nullptr;
  try {
    const size_t size = std::max(*bytes, length);
    return new TF_Tensor{dtype, Dims(dims, num_dims), tfhost::NewStorage(dtype, size),
                         size - *bytes};
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void TF_DeleteTensor(TF_Tensor* tensor) { delete tensor; }

TF_Tensor* TF_TensorMaybeMove(TF_Tensor* tensor) {
  return tensor->is_sole_owner() ? tensor : nullptr;
}

TF_DataType TF_TensorType(const TF_Tensor* tensor) { return tensor->dtype; }

int TF_NumDims(const TF_Tensor* tensor) { return tensor->dims.rank(); }

int64_t TF_Dim(const TF_Tensor* tensor, int axis) {
  return axis >= 0 && axis < tensor->dims.rank() ? tensor->dims[axis] : -1;
}

int64_t TF_TensorElementCount(const TF_Tensor* tensor) { return tensor->dims.elements(); }

size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor->bytes() + tensor->spare_bytes; }

void* TF_TensorData(const TF_Tensor* tensor) { return tensor->storage->data; }

void TF_SetShape(TF_Tensor* tensor, const int64_t* dims, int num_dims) {
  const size_t size = TF_TensorByteSize(tensor);
  tensor->dims = Dims(dims, std::max(num_dims, 0));
  tensor->spare_bytes = size - std::min(size, tensor->bytes());
}

void TF_TensorBitcastFrom(const TF_Tensor* from, TF_DataType dtype, TF_Tensor* to,
                          const int64_t* dims, int num_dims, TF_Status* status) {
  const Dims shape(dims, std::max(num_dims, 0));
  if ((dtype == TF_STRING) != (from->dtype == TF_STRING) ||
      ByteSize(dtype, dims, num_dims) != from->bytes()) {
    const std::string message = "a " + tfhost::TypeName(from->dtype) + " tensor of shape " +
                                from->dims.text() + " cannot be viewed as " +
                                tfhost::TypeName(dtype) + " " + shape.text();
    return TF_SetStatus(status, TF_INVALID_ARGUMENT, message.c_str());
  }
  *to = TF_Tensor{dtype, shape, from->storage};
  TF_SetStatus(status, TF_OK, "");
}

size_t TF_TensorDefaultAlignment() { return tfhost::kAlignment; }

bool TF_TensorIsAligned(const TF_Tensor* tensor) {
  if (tensor->dtype == TF_RESOURCE || tensor->dtype == TF_VARIANT) return true;
  return reinterpret_cast<uintptr_t>(tensor->storage->data) % tfhost::kAlignment == 0;
}

// The runtime's view of a tensor: a value that shares its storage with its copies.
#ifndef TFHOST_RUNTIME_TENSOR_H_
#define TFHOST_RUNTIME_TENSOR_H_

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tfhost/tensor.h"

namespace tfhost {

constexpr size_t kAlignment = 64;

// A shape. The usual ranks need no allocation.
class Dims {
 public:
  Dims() = default;
  Dims(const int64_t* sizes, int rank) : rank_(rank) {
    if (rank > kInlineRank) {
      spilled_.assign(sizes, sizes + rank);
    } else {
      std::copy_n(sizes, rank, inline_);
    }
  }
  explicit Dims(const std::vector<int64_t>& sizes)
      : Dims(sizes.data(), static_cast<int>(sizes.size())) {}

  int rank() const { return rank_; }
  const int64_t* begin() const { return rank_ > kInlineRank ? spilled_.data() : inline_; }
  const int64_t* end() const { return begin() + rank_; }
  int64_t operator[](int axis) const { return begin()[axis]; }
  int64_t elements() const;
  std::string text() const;

 private:
  static constexpr int kInlineRank = 6;
  int rank_ = 0;
  int64_t inline_[kInlineRank] = {};
  std::vector<int64_t> spilled_;
};

// Memory, which a subclass releases.
struct Storage {
  virtual ~Storage() = default;
  void* data = nullptr;
  size_t size = 0;
  bool owned = false;  // The runtime allocated it, so a sole holder may overwrite it.
  bool in_arena = false;
};

// Aligned memory from the heap. Throws std::bad_alloc.
struct HeapStorage : Storage {
  explicit HeapStorage(size_t bytes);
  ~HeapStorage() override;

 private:
  void* block_;
};

// Bytes for an element, counting a string as its TF_TString. 0 for resources and variants.
size_t ElementSize(TF_DataType dtype);
std::string TypeName(TF_DataType dtype);

// Nothing if the type has no size, or the shape is negative or beyond any memory.
std::optional<size_t> ByteSize(TF_DataType dtype, const int64_t* dims, int rank);

// Both throw std::bad_alloc.
std::shared_ptr<Storage> NewStorage(TF_DataType dtype, size_t bytes);
TF_Tensor CopyToHeap(const TF_Tensor& tensor);

// Between tensors of one type. Positions and the count are in elements.
void CopyElements(const TF_Tensor& from, int64_t from_start, TF_Tensor& to, int64_t to_start,
                  int64_t count);

// From and to a serialized TensorShapeProto or TensorProto. An unknown rank gives nothing.
std::optional<std::vector<int64_t>> DecodeShape(std::string_view proto);
bool DecodeTensor(std::string_view proto, TF_Tensor& tensor, TF_Status* status);
std::string EncodeTensor(const TF_Tensor& tensor);

}  // namespace tfhost

struct TF_Tensor {
  TF_DataType dtype = TF_FLOAT;
  tfhost::Dims dims;
  std::shared_ptr<tfhost::Storage> storage;  // Null where there is no value yet.
  // What TF_TensorByteSize adds for a handle whose maker asked for more than its shape needs.
  size_t spare_bytes = 0;

  size_t bytes() const { return dims.elements() * tfhost::ElementSize(dtype); }
  bool is_sole_owner() const { return storage->owned && storage.use_count() == 1; }
  template <typename T>
  T* data() const {
    return static_cast<T*>(storage->data);
  }
};

#endif  // TFHOST_RUNTIME_TENSOR_H_

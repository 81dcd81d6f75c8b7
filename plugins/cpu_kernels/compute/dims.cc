#include "compute/dims.h"

namespace cpu {

Index CheckedProduct(Index a, Index b) {
  Index product;
  if (__builtin_mul_overflow(a, b, &product) || product > kMaxSize) {
    Fail(TF_RESOURCE_EXHAUSTED, "a size of ", a, " times ", b, " is too large");
  }
  return product;
}

Dims::Dims(const Index* first, const Index* last) {
  for (; first != last; ++first) push_back(*first);
}

Dims& Dims::operator=(const Dims& other) {
  size_ = other.size_;
  for (int axis = 0; axis < size_; ++axis) values_[axis] = other[axis];
  return *this;
}

Dims Dims::Filled(int size, Index value) {
  Dims dims;
  while (dims.size() < size) dims.push_back(value);
  return dims;
}

void Dims::push_back(Index value) {
  Require(size_ < kMaxRank, "a tensor can have at most 64 dimensions");
  values_[size_++] = value;
}

bool Dims::operator==(const Dims& other) const {
  return std::equal(begin(), end(), other.begin(), other.end());
}

Dims Dims::Then(const Dims& other) const {
  Dims joined = *this;
  for (Index value : other) joined.push_back(value);
  return joined;
}

Dims Dims::Picked(const Dims& axes) const {
  Dims picked;
  for (Index axis : axes) picked.push_back(values_[axis]);
  return picked;
}

Index Dims::Elements() const {
  // An empty tensor's other sizes are held to the limit too, so that its strides cannot overflow.
  Index count = 1;
  bool is_empty = false;
  for (Index size : *this) {
    Require(size >= 0, "a shape cannot be ", *this);
    is_empty |= size == 0;
    if (size > 0) count = CheckedProduct(count, size);
  }
  return is_empty ? 0 : count;
}

Dims Dims::Strides() const {
  Dims strides = Filled(size_, 1);
  for (int axis = size_ - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * values_[axis];
  return strides;
}

void Append(std::string& message, const Dims& dims) {
  message += '[';
  for (int axis = 0; axis < dims.size(); ++axis) {
    if (axis > 0) message += ", ";
    Append(message, dims[axis]);
  }
  message += ']';
}

int PositiveAxis(Index axis, int rank) {
  Require(-rank <= axis && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims Broadcast(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims shape = a.size() < b.size() ? b : a;
  for (int axis = 0; axis < shorter.size(); ++axis) {
    Index& size = shape[shape.size() - shorter.size() + axis];
    if (size == 1) size = shorter[axis];
    Require(shorter[axis] == size || shorter[axis] == 1, "shapes ", a, " and ", b,
            " do not broadcast");
  }
  return shape;
}

Dims BroadcastStrides(const Dims& shape, int rank) {
  Dims strides = shape.Strides();
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return Dims::Filled(rank - shape.size(), 0).Then(strides);
}

Index OffsetAt(Index position, const Dims& shape, const Dims& strides) {
  Index offset = 0;
  for (int axis = shape.size() - 1; position > 0; position /= shape[axis--]) {
    offset += position % shape[axis] * strides[axis];
  }
  return offset;
}

void Coalesce(Dims& shape, std::initializer_list<Dims*> stride_sets) {
  int rank = 0;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Index size = shape[axis];
    if (size == 1) continue;
    bool merges = rank > 0;
    for (Dims* strides : stride_sets)
      merges = merges && (*strides)[rank - 1] == (*strides)[axis] * size;
    if (merges) {
      shape[rank - 1] *= size;
    } else {
      shape[rank++] = size;
    }
    for (Dims* strides : stride_sets) (*strides)[rank - 1] = (*strides)[axis];
  }
  const auto shorten = [rank](Dims& dims) {
    while (dims.size() > rank) dims.pop_back();
    if (rank == 0) dims.push_back(1);
  };
  shorten(shape);
  for (Dims* strides : stride_sets) shorten(*strides);
}

}  // namespace cpu

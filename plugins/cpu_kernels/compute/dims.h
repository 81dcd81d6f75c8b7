// Shapes, and arithmetic on sizes.
#ifndef CPU_KERNELS_COMPUTE_DIMS_H_
#define CPU_KERNELS_COMPUTE_DIMS_H_

#include <algorithm>
#include <initializer_list>

#include "compute/failure.h"
#include "simd/routines.h"

namespace cpu {

inline Index CeilDiv(Index a, Index b) { return a / b + (a % b > 0); }
inline Index RoundUp(Index a, Index multiple) { return CeilDiv(a, multiple) * multiple; }

// For sizes that come from a graph. The limit leaves room to add them, and to count their bytes.
constexpr Index kMaxSize = Index{1} << 58;
Index CheckedProduct(Index a, Index b);

// Where part number `part` begins, when `total` is cut into `parts` that differ by one at most.
inline Index PartStart(Index total, Index parts, Index part) {
  return total / parts * part + std::min(part, total % parts);
}

// A number for each axis of a tensor, held without allocating.
class Dims {
 public:
  static constexpr int kMaxRank = 64;

  Dims() {}
  Dims(std::initializer_list<Index> values) : Dims(values.begin(), values.end()) {}
  Dims(const Dims& other) : Dims(other.begin(), other.end()) {}
  Dims(const Index* first, const Index* last);
  Dims& operator=(const Dims& other);
  static Dims Filled(int size, Index value);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Index* begin() const { return values_; }
  const Index* end() const { return values_ + size_; }
  Index operator[](Index axis) const { return values_[axis]; }
  Index& operator[](Index axis) { return values_[axis]; }
  Index back() const { return values_[size_ - 1]; }
  Index& back() { return values_[size_ - 1]; }
  void push_back(Index value);
  void pop_back() { --size_; }

  bool operator==(const Dims& other) const;
  bool operator!=(const Dims& other) const { return !(*this == other); }

  Dims Before(int axis) const { return {begin(), begin() + axis}; }
  Dims From(int axis) const { return {begin() + axis, end()}; }
  Dims Then(const Dims& other) const;
  Dims Picked(const Dims& axes) const;

  Index Elements() const;
  // Row-major, in elements.
  Dims Strides() const;

 private:
  int size_ = 0;
  Index values_[kMaxRank];
};

void Append(std::string& message, const Dims& dims);

// Counts a negative axis from the end.
int PositiveAxis(Index axis, int rank);

Dims Broadcast(const Dims& a, const Dims& b);
// The strides that read a tensor of `shape` as if it were broadcast to the rank given.
Dims BroadcastStrides(const Dims& shape, int rank);

// The offset, by some strides, of the element that comes at `position` in row-major order.
Index OffsetAt(Index position, const Dims& shape, const Dims& strides);

// Drops axes of size 1, and merges neighbouring axes that every set of strides can walk as one.
// At least one axis remains.
void Coalesce(Dims& shape, std::initializer_list<Dims*> stride_sets);

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_DIMS_H_

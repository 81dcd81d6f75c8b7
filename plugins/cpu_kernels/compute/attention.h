// Attention, for a block of queries of one head at a time, so that its scores stay in the cache.
#ifndef CPU_KERNELS_COMPUTE_ATTENTION_H_
#define CPU_KERNELS_COMPUTE_ATTENTION_H_

#include <vector>

#include "compute/program.h"

namespace cpu {

// A matrix for each point of the batch. A stride of 0 repeats it.
template <typename T>
struct Matrices {
  T* At(Index item, const Dims& batch) const { return data + OffsetAt(item, batch, batch_strides); }

  T* data;
  Dims batch_strides;
  Index rows, columns;
  Index row_stride, column_stride;
};

// out = softmax(keep ? adjust(queries x keys', terms...) : fill) x values
struct Attention {
  void Run(const Routines& routines) const;

  Dims batch;
  // The rows of these two are dense. A single query may stand for all of the output's rows.
  Matrices<const float> queries;
  Matrices<float> out;
  // Each is in pieces, whose rows follow each other: a cache, and then the new positions.
  std::vector<Matrices<const float>> keys, values;
  // These are dense, and broadcast against the scores.
  std::vector<Matrices<const float>> terms;
  std::vector<Matrices<const uint8_t>> keep;
  const Program* adjust;  // May be null.
  float fill;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_ATTENTION_H_

// The copy behind transposes, slices, padding and concatenation.
#ifndef CPU_KERNELS_COMPUTE_STRIDED_COPY_H_
#define CPU_KERNELS_COMPUTE_STRIDED_COPY_H_

#include "compute/dims.h"

namespace cpu {

// Strides count elements, and those of the source may be negative or 0. It copies strings too.
void CopyStrided(Dims shape, Index element_size, const void* from, Dims from_strides, void* to,
                 Dims to_strides);

// Two axes, and their strides.
struct Plane {
  Index rows, columns;
  Index from_row, from_column, to_row, to_column;
};

// Copies one small plane on the calling thread.
void CopyFloats(const Plane& plane, const void* from, float* to);

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_STRIDED_COPY_H_

// Kernels around a vision model's convolutions. They use no vector routine.
#ifndef CPU_KERNELS_OPS_IMAGE_IMAGE_H_
#define CPU_KERNELS_OPS_IMAGE_IMAGE_H_

#include "ops/kernel.h"

namespace cpu {

void RegisterBlocks();
void RegisterNms();
void RegisterResize();
void RegisterTopK();

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_IMAGE_IMAGE_H_

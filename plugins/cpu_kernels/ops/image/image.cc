#include "ops/image/image.h"

namespace cpu {

void RegisterImage() {
  RegisterBlocks();
  RegisterNms();
  RegisterResize();
  RegisterTopK();
}

}  // namespace cpu

#ifndef TFHOST_RUNTIME_BUFFER_H_
#define TFHOST_RUNTIME_BUFFER_H_

#include "tfhost/buffer.h"
#include "tfhost/status.h"

namespace tfhost {

// Moves the contents of `source`, unless it is null, to a plugin's empty buffer, and deletes it.
void Deliver(TF_Buffer* source, TF_Buffer* target, TF_Status* status);

}  // namespace tfhost

#endif  // TFHOST_RUNTIME_BUFFER_H_

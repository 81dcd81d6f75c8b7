// Sends one operation to the Python server, for as long as there is a Python to send it to.
#ifndef TFHOST_TF_BRIDGE_CALL_H_
#define TFHOST_TF_BRIDGE_CALL_H_

#include <string>

#include "host/bridge.h"

namespace tf_bridge {

struct Call : TFHostBridgeCall {
  Call(const char* operation, const char* path, const char* target = nullptr);
  Call(const char* operation, int64_t file);

  // Returns whether it succeeded. `status` is TensorFlow's, and may be null.
  bool Send(TF_Status* status);

  std::string text;
};

void SetServer(TFHostBridgeServer server);

}  // namespace tf_bridge

#endif  // TFHOST_TF_BRIDGE_CALL_H_

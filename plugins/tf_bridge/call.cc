#include "call.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <thread>

namespace tf_bridge {
namespace {

// Plain atomics: TensorFlow's threads still call while static destructors run.
std::atomic<TFHostBridgeServer> server{nullptr};
std::atomic<int> calls_in_server{0};

void KeepText(TFHostBridgeCall* call, const char* text, size_t size) {
  static_cast<Call*>(call)->text.assign(text, size);
}

__attribute__((constructor)) void ForgetOtherThreadsAtFork() {
  pthread_atfork(nullptr, nullptr, [] { calls_in_server = 0; });
}

}  // namespace

Call::Call(const char* operation, const char* path, const char* target) : TFHostBridgeCall{} {
  this->operation = operation;
  this->path = path;
  this->target = target;
  this->reply = KeepText;
}

Call::Call(const char* operation, int64_t file) : Call(operation, nullptr, nullptr) {
  this->file = file;
}

bool Call::Send(TF_Status* status) {
  code = TF_CANCELLED;
  ++calls_in_server;
  if (TFHostBridgeServer serve = server) {
    serve(this);
  } else {
    text = "tfhost's filesystems have shut down, since Python is exiting";
  }
  --calls_in_server;
  if (interrupted) std::raise(SIGINT);
  if (status != nullptr) {
    TF_SetStatus(status, static_cast<TF_Code>(code), code == TF_OK ? "" : text.c_str());
  }
  return code == TF_OK;
}

void SetServer(TFHostBridgeServer new_server) { server = new_server; }

}  // namespace tf_bridge

extern "C" TF_CAPI_EXPORT void tfhost_bridge_shut() {
  tf_bridge::server = nullptr;
  while (tf_bridge::calls_in_server > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

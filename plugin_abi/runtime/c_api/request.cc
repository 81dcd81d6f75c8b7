#include "c_api/request.h"

#include <dlfcn.h>

#include <atomic>
#include <string>

#include "c_api/status.h"
#include "tfhost/extensions.h"

namespace tfhost {
namespace {

std::atomic<tfhost_RequestHandler> handler{nullptr};

}  // namespace

thread_local uint64_t current_session = 0;

Request::Request(const char* operation, const char* path) : tfhost_Request{} {
  this->operation = operation;
  this->session = current_session;
  this->path = path == nullptr ? "" : path;
}

Request::Request(const char* operation, int64_t file) : Request(operation) { this->file = file; }

Request::~Request() { TF_DeleteBuffer(reply); }

bool Request::Send(TF_Status* status) {
  if (const tfhost_RequestHandler handle = handler) {
    TF_SetStatus(status, TF_OK, "");
    handle(this, status);
  } else {
    TF_SetStatus(status, TF_FAILED_PRECONDITION, "the host has shut down, since Python is exiting");
  }
  return TF_GetCode(status) == TF_OK;
}

std::string_view Request::bytes() const {
  if (reply == nullptr) return {};
  return {static_cast<const char*>(reply->data), reply->length};
}

}  // namespace tfhost

void tfhost_set_request_handler(tfhost_RequestHandler handler) { tfhost::handler = handler; }

void* TFHost_FindModuleSymbol(const char* module, const char* symbol) {
  tfhost::Request request("module_file", module);
  TF_Status status;
  if (!request.Send(&status)) return nullptr;
  // Python never unloads a module's library, so the address outlives this handle.
  void* library = dlopen(std::string(request.bytes()).c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* address = dlsym(library, symbol);
  dlclose(library);
  return address;
}

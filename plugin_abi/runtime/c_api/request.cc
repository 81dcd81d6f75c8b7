#include "c_api/request.h"

#include <atomic>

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

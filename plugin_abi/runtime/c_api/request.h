// A call from the runtime up to the Python host, on a plugin's behalf.
#ifndef TFHOST_RUNTIME_REQUEST_H_
#define TFHOST_RUNTIME_REQUEST_H_

#include <string_view>
#include <utility>

#include "host/requests.h"

namespace tfhost {

// The session whose kernel this thread is in, or 0. The functions of env.h take no context, and
// this tells them which host's filesystems to use.
extern thread_local uint64_t current_session;

class SessionScope {
 public:
  explicit SessionScope(uint64_t session) : outer_(std::exchange(current_session, session)) {}
  SessionScope(const SessionScope&) = delete;
  ~SessionScope() { current_session = outer_; }

 private:
  const uint64_t outer_;
};

struct Request : tfhost_Request {
  explicit Request(const char* operation, const char* path = "");
  Request(const char* operation, int64_t file);
  Request(const Request&) = delete;
  ~Request();

  // Whether it succeeded.
  bool Send(TF_Status* status);
  std::string_view bytes() const;
};

}  // namespace tfhost

#endif  // TFHOST_RUNTIME_REQUEST_H_

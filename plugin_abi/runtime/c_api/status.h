// The runtime's view of a status, and the guard that every call into a plugin goes through.
#ifndef TFHOST_RUNTIME_STATUS_H_
#define TFHOST_RUNTIME_STATUS_H_

#include <map>
#include <string>

#include "tfhost/status.h"

struct TF_Status {
  TF_Code code = TF_OK;
  bool threw = false;  // The message describes a C++ exception.
  std::string message;
  std::map<std::string, std::string> payloads;
};

namespace tfhost {

// Call only while handling an exception.
void SetStatusFromException(TF_Status* status);

// Runs `call`. An exception must not unwind into Python, so it becomes a status and a zero result.
template <typename Call>
auto Guarded(TF_Status* status, Call&& call) -> decltype(call()) {
  try {
    return call();
  } catch (...) {
    SetStatusFromException(status);
    return decltype(call())();
  }
}

}  // namespace tfhost

#endif  // TFHOST_RUNTIME_STATUS_H_

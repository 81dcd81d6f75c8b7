#include "c_api/status.h"

#include <cxxabi.h>

#include <cerrno>
#include <cstdlib>
#include <exception>
#include <system_error>

#include "host/library.h"

namespace {

TF_Code CodeForErrno(int error_number) {
  switch (error_number) {
    case 0:
      return TF_OK;
    case ECANCELED:
      return TF_CANCELLED;
    case E2BIG:
    case EDESTADDRREQ:
    case EDOM:
    case EFAULT:
    case EILSEQ:
    case EINVAL:
    case ENAMETOOLONG:
    case ENOPROTOOPT:
    case ENOSTR:
    case ENOTSOCK:
    case ENOTTY:
    case EPROTOTYPE:
    case ESPIPE:
      return TF_INVALID_ARGUMENT;
    case ETIME:
    case ETIMEDOUT:
      return TF_DEADLINE_EXCEEDED;
    case ENODEV:
    case ENOENT:
    case ENXIO:
    case ESRCH:
      return TF_NOT_FOUND;
    case EADDRNOTAVAIL:
    case EALREADY:
    case EEXIST:
      return TF_ALREADY_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS:
      return TF_PERMISSION_DENIED;
    case EDQUOT:
    case EMFILE:
    case EMLINK:
    case ENFILE:
    case ENOBUFS:
    case ENODATA:
    case ENOMEM:
    case ENOSPC:
    case ENOSR:
    case EUSERS:
      return TF_RESOURCE_EXHAUSTED;
    case EADDRINUSE:
    case EBADF:
    case EBUSY:
    case ECHILD:
    case EISCONN:
    case EISDIR:
    case ENOTBLK:
    case ENOTCONN:
    case ENOTDIR:
    case ENOTEMPTY:
    case EPIPE:
    case ESHUTDOWN:
    case ETXTBSY:
      return TF_FAILED_PRECONDITION;
    case EDEADLK:
    case ESTALE:
      return TF_ABORTED;
    case EFBIG:
    case EOVERFLOW:
    case ERANGE:
      return TF_OUT_OF_RANGE;
    case EAFNOSUPPORT:
    case ENOSYS:
    case ENOTSUP:
    case EPFNOSUPPORT:
    case EPROTONOSUPPORT:
    case ESOCKTNOSUPPORT:
    case EXDEV:
      return TF_UNIMPLEMENTED;
    case EAGAIN:
    case ECONNABORTED:
    case ECONNREFUSED:
    case ECONNRESET:
    case EHOSTDOWN:
    case EHOSTUNREACH:
    case EINTR:
    case ENETDOWN:
    case ENETRESET:
    case ENETUNREACH:
    case ENOLCK:
    case ENOLINK:
    case ENONET:
      return TF_UNAVAILABLE;
    default:
      return TF_UNKNOWN;
  }
}

std::string CurrentExceptionType() {
  const std::type_info* type = abi::__cxa_current_exception_type();
  if (type == nullptr) return "an exception of another language";
  TF_Buffer* name = tfhost_demangle(type->name());
  std::string text(static_cast<const char*>(name->data), name->length);
  TF_DeleteBuffer(name);
  return text;
}

}  // namespace

void tfhost::SetStatusFromException(TF_Status* status) {
  std::string message = CurrentExceptionType();
  try {
    throw;
  } catch (const abi::__forced_unwind&) {
    throw;  // A thread is being cancelled, which nobody may stop.
  } catch (const std::exception& error) {
    message += std::string(": ") + error.what();
  } catch (...) {
    // Its type is all that can be said.
  }
  TF_SetStatus(status, TF_INTERNAL, message.c_str());
  status->threw = true;
}

bool tfhost_status_threw(const TF_Status* status) { return status->threw; }

TF_Status* TF_NewStatus() { return new TF_Status; }

void TF_DeleteStatus(TF_Status* status) { delete status; }

void TF_SetStatus(TF_Status* status, TF_Code code, const char* message) {
  status->code = code;
  status->threw = false;
  if (code == TF_OK || message == nullptr) {
    status->message.clear();
  } else {
    status->message = message;
  }
  status->payloads.clear();
}

void TF_SetStatusFromIOError(TF_Status* status, int error_number, const char* context) {
  const std::string reason = std::generic_category().message(error_number);
  const std::string message = context == nullptr ? reason : context + ("; " + reason);
  TF_SetStatus(status, CodeForErrno(error_number), message.c_str());
}

TF_Code TF_GetCode(const TF_Status* status) { return status->code; }

const char* TF_Message(const TF_Status* status) { return status->message.c_str(); }

void TF_SetPayload(TF_Status* status, const char* key, const char* value) {
  if (status->code != TF_OK) status->payloads[key] = value;
}

void TF_ForEachPayload(const TF_Status* status, TF_PayloadVisitor visitor, void* capture) {
  for (const auto& [key, value] : status->payloads) visitor(key.c_str(), value.c_str(), capture);
}

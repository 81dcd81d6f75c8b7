#include "tfhost/logging.h"

#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "host/library.h"

namespace {

std::atomic<bool> show_everything{false};

const char* Label(int level) {
  switch (level) {
    case TF_INFO:
      return "info";
    case TF_WARNING:
      return "warning";
    case TF_FATAL:
      return "fatal";
    default:
      return "error";
  }
}

void WriteLine(const char* label, const char* format, va_list arguments) {
  flockfile(stderr);
  std::fprintf(stderr, "plugin %s: ", label);
  std::vfprintf(stderr, format, arguments);
  std::fputc('\n', stderr);
  funlockfile(stderr);
}

}  // namespace

void tfhost_show_plugin_log(bool everything) { show_everything = everything; }

void TF_Log(TF_LogLevel level, const char* format, ...) {
  if (level < TF_ERROR && !show_everything) return;
  va_list arguments;
  va_start(arguments, format);
  WriteLine(Label(level), format, arguments);
  va_end(arguments);
  if (level == TF_FATAL) std::abort();
}

void TF_VLog(int, const char* format, ...) {
  if (!show_everything) return;
  va_list arguments;
  va_start(arguments, format);
  WriteLine("detail", format, arguments);
  va_end(arguments);
}

void TF_DVLog(int level, const char* format, ...) __attribute__((alias("TF_VLog")));

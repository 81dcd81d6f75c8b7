#include "tfhost/logging.h"

#include <algorithm>
#include <atomic>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <string>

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

// Hides the user and the query of each URL, where passwords and signatures are.
std::string Redacted(std::string text) {
  for (size_t at = 0; (at = text.find("://", at)) != std::string::npos;) {
    at += 3;
    const size_t end = std::min(text.find_first_of(" \t\n", at), text.size());
    if (const size_t query = text.find('?', at); query < end) {
      text.replace(query + 1, end - query - 1, "***");
    }
    const size_t user_end = text.rfind('@', text.find_first_of("/? \t\n", at));
    if (user_end != std::string::npos && user_end >= at) text.replace(at, user_end - at, "***");
  }
  return text;
}

void WriteLine(const char* label, const char* format, va_list arguments) {
  char* line = nullptr;
  if (vasprintf(&line, format, arguments) < 0) return;
  std::fprintf(stderr, "plugin %s: %s\n", label, Redacted(line).c_str());
  std::free(line);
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

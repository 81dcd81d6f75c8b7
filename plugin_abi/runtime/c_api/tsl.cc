// The C++ functions that TensorFlow I/O's plugins import from TensorFlow 2.16's support library.
// A plugin allocates these classes itself, so their names and sizes are the interface.

#include <algorithm>
#include <atomic>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <sstream>
#include <string>
#include <string_view>
#include <thread>

#include "tfhost/logging.h"

#pragma GCC visibility push(default)

namespace tsl {

// Zeroed memory must be an unlocked mutex, and a pthread mutex does not fit.
class mutex {
 public:
  mutex();
  void lock();
  void unlock();

 private:
  alignas(8) std::atomic<bool> locked_{false};
  [[maybe_unused]] char padding_[15];
};
static_assert(sizeof(mutex) == 16);

mutex::mutex() = default;

void mutex::lock() {
  while (locked_.exchange(true, std::memory_order_acquire)) {
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

void mutex::unlock() { locked_.store(false, std::memory_order_release); }

namespace str_util {

bool StartsWith(std::string_view text, std::string_view prefix) {
  return text.substr(0, prefix.size()) == prefix;
}

bool EndsWith(std::string_view text, std::string_view suffix) {
  return text.size() >= suffix.size() && text.substr(text.size() - suffix.size()) == suffix;
}

bool ConsumePrefix(std::string_view* text, std::string_view prefix) {
  if (!StartsWith(*text, prefix)) return false;
  text->remove_prefix(prefix.size());
  return true;
}

}  // namespace str_util

namespace io {

// Each part is a view of `uri`, even an empty one: callers do arithmetic on where they lie.
void ParseURI(std::string_view uri, std::string_view* scheme, std::string_view* host,
              std::string_view* path) {
  const size_t separator = uri.find("://");
  const std::string_view name = uri.substr(0, separator);
  const auto is_legal = [](unsigned char letter) { return std::isalnum(letter) || letter == '.'; };
  if (separator == uri.npos || !std::isalpha(static_cast<unsigned char>(uri.front())) ||
      !std::all_of(name.begin(), name.end(), is_legal)) {
    *scheme = *host = uri.substr(0, 0);
    *path = uri;
    return;
  }
  uri.remove_prefix(separator + 3);
  *scheme = name;
  *host = uri.substr(0, uri.find('/'));
  *path = uri.substr(host->size());
}

std::string_view Dirname(std::string_view uri) {
  std::string_view scheme, host, path;
  ParseURI(uri, &scheme, &host, &path);
  const size_t slash = path.rfind('/');
  const size_t kept = slash == path.npos ? 0 : std::max<size_t>(slash, 1);
  return uri.substr(0, uri.size() - path.size() + kept);
}

}  // namespace io

namespace strings {

constexpr size_t kDigitsSize = 32;

struct AlphaNum {
  std::string_view piece;
  char digits[kDigitsSize];
};

size_t FastUInt64ToBufferLeft(uint64_t number, char* buffer) {
  char* end = std::to_chars(buffer, buffer + kDigitsSize - 1, number).ptr;
  *end = '\0';
  return end - buffer;
}

namespace internal {

std::string CatPieces(std::initializer_list<std::string_view> pieces) {
  std::string joined;
  for (std::string_view piece : pieces) joined += piece;
  return joined;
}

}  // namespace internal

std::string StrCat(const AlphaNum& a) { return std::string(a.piece); }

std::string StrCat(const AlphaNum& a, const AlphaNum& b) {
  return internal::CatPieces({a.piece, b.piece});
}

std::string StrCat(const AlphaNum& a, const AlphaNum& b, const AlphaNum& c) {
  return internal::CatPieces({a.piece, b.piece, c.piece});
}

std::string StrCat(const AlphaNum& a, const AlphaNum& b, const AlphaNum& c, const AlphaNum& d) {
  return internal::CatPieces({a.piece, b.piece, c.piece, d.piece});
}

}  // namespace strings

namespace internal {

// Collects one line, and logs it when it is destroyed.
class LogMessage : public std::ostringstream {
 public:
  LogMessage(const char* file, int line, int severity);
  ~LogMessage() override;
  static bool VmoduleActivated(const char* file, int level);

 private:
  const char* file_;
  int line_;
  int severity_;
};

LogMessage::LogMessage(const char* file, int line, int severity)
    : file_(file), line_(line), severity_(severity) {}

LogMessage::~LogMessage() {
  TF_Log(static_cast<TF_LogLevel>(severity_), "%s:%d: %s", file_, line_, str().c_str());
}

bool LogMessage::VmoduleActivated(const char*, int) { return false; }

class LogMessageFatal : public LogMessage {
 public:
  LogMessageFatal(const char* file, int line);
  ~LogMessageFatal() override;
};

LogMessageFatal::LogMessageFatal(const char* file, int line) : LogMessage(file, line, TF_FATAL) {}

LogMessageFatal::~LogMessageFatal() = default;

}  // namespace internal
}  // namespace tsl

#pragma GCC visibility pop

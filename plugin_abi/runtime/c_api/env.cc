#include "tfhost/env.h"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "c_api/linker.h"
#include "c_api/request.h"
#include "c_api/string_stream.h"

struct TF_Thread {
  void (*work)(void*);
  void* argument;
  std::string name;
  uint64_t session = tfhost::current_session;
  pid_t process = getpid();
  pthread_t handle{};
};

namespace {

constexpr size_t kLongestThreadName = 15;

void* RunThread(void* argument) {
  const auto* thread = static_cast<TF_Thread*>(argument);
  pthread_setname_np(pthread_self(), thread->name.substr(0, kLongestThreadName).c_str());
  const tfhost::SessionScope scope(thread->session);
  thread->work(thread->argument);
  return nullptr;
}

std::vector<std::string> TempDirectories() {
  std::vector<std::string> found;
  const char* candidates[] = {std::getenv("TMPDIR"), std::getenv("TMP"), "/tmp", "/var/tmp"};
  for (const char* directory : candidates) {
    if (directory != nullptr && access(directory, W_OK | X_OK) == 0) found.push_back(directory);
  }
  return found;
}

void* CheckedByLinker(void* result, TF_Status* status) {
  const char* reason = result == nullptr ? dlerror() : nullptr;
  TF_SetStatus(status, result == nullptr ? TF_NOT_FOUND : TF_OK, reason == nullptr ? "" : reason);
  return result;
}

}  // namespace

uint64_t TF_NowNanos() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

uint64_t TF_NowMicros() { return TF_NowNanos() / 1'000; }

uint64_t TF_NowSeconds() { return TF_NowNanos() / 1'000'000'000; }

void TF_DefaultThreadOptions(TF_ThreadOptions* options) { *options = {0, 0, -1}; }

TF_Thread* TF_StartThread(const TF_ThreadOptions* options, const char* name, void (*work)(void*),
                          void* argument) {
  std::unique_ptr<TF_Thread> thread(new TF_Thread{work, argument, name == nullptr ? "" : name});
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  if (options != nullptr) {
    if (options->stack_size != 0) pthread_attr_setstacksize(&attributes, options->stack_size);
    if (options->guard_size != 0) pthread_attr_setguardsize(&attributes, options->guard_size);
  }
  const int error = pthread_create(&thread->handle, &attributes, RunThread, thread.get());
  pthread_attr_destroy(&attributes);
  return error == 0 ? thread.release() : nullptr;
}

void TF_JoinThread(TF_Thread* thread) {
  if (thread == nullptr) return;
  // A forked child has the handle but not the thread, and would wait for ever.
  if (thread->process == getpid()) pthread_join(thread->handle, nullptr);
  delete thread;
}

char* TF_GetTempFileName(const char* extension) {
  std::string suffix = extension == nullptr ? "" : extension;
  if (!suffix.empty() && suffix.front() != '.') suffix.insert(0, ".");
  for (const std::string& directory : TempDirectories()) {
    std::string path = directory + "/tfhost-XXXXXX" + suffix;
    const int descriptor = mkstemps(path.data(), static_cast<int>(suffix.size()));
    if (descriptor < 0) continue;
    close(descriptor);
    return strdup(path.c_str());
  }
  return nullptr;
}

TF_StringStream* TF_GetLocalTempDirectories() { return new TF_StringStream{TempDirectories()}; }

bool TF_StringStreamNext(TF_StringStream* stream, const char** result) {
  const bool more = stream->next < stream->strings.size();
  *result = more ? stream->strings[stream->next++].c_str() : nullptr;
  return more;
}

void TF_StringStreamDone(TF_StringStream* stream) { delete stream; }

void* TF_LoadSharedLibrary(const char* path, TF_Status* status) {
  return CheckedByLinker(tfhost::Dlopen(path, RTLD_NOW | RTLD_LOCAL), status);
}

void* TF_GetSymbolFromLibrary(void* library, const char* name, TF_Status* status) {
  return CheckedByLinker(tfhost::Dlsym(library, name), status);
}

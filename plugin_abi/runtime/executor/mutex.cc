#include "executor/mutex.h"

#include <pthread.h>
#include <unistd.h>

#include "host/values.h"

namespace {

// Shared by the threads that hold a mutex, and taken whole for a fork. It prefers the fork, which a
// stream of updates could otherwise keep waiting for ever.
const pthread_rwlock_t kUnlocked = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t fork_lock = kUnlocked;
thread_local int mutexes_held = 0;
thread_local pid_t forking_process = 0;

void AllowForks() {
  if (--mutexes_held == 0) pthread_rwlock_unlock(&fork_lock);
}

}  // namespace

void TFHost_Mutex::lock() {
  if (mutexes_held++ == 0) pthread_rwlock_rdlock(&fork_lock);
  mutex_.lock();
}

bool TFHost_Mutex::try_lock() {
  if (mutexes_held == 0 && pthread_rwlock_tryrdlock(&fork_lock) != 0) return false;
  ++mutexes_held;
  if (mutex_.try_lock()) return true;
  AllowForks();
  return false;
}

void TFHost_Mutex::unlock() {
  mutex_.unlock();
  AllowForks();
}

TFHost_Mutex* tfhost_new_mutex() { return new TFHost_Mutex; }

void tfhost_delete_mutex(TFHost_Mutex* mutex) { delete mutex; }

void tfhost_lock(TFHost_Mutex* mutex) { mutex->lock(); }

bool tfhost_try_lock(TFHost_Mutex* mutex) { return mutex->try_lock(); }

void tfhost_unlock(TFHost_Mutex* mutex) { mutex->unlock(); }

// A thread that forks while it holds a mutex cannot wait for the others: they may be waiting for
// it.
void tfhost_before_fork() {
  forking_process = getpid();
  if (mutexes_held == 0) pthread_rwlock_wrlock(&fork_lock);
}

void tfhost_after_fork() {
  if (getpid() != forking_process) {
    fork_lock = kUnlocked;
    if (mutexes_held > 0) pthread_rwlock_rdlock(&fork_lock);
  } else if (mutexes_held == 0) {
    pthread_rwlock_unlock(&fork_lock);
  }
}

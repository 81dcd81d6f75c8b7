// The lock for state that a forked child goes on using.
#ifndef TFHOST_RUNTIME_MUTEX_H_
#define TFHOST_RUNTIME_MUTEX_H_

#include <mutex>

// A fork waits until no other thread holds one of these, so the child finds them all free and what
// they guard whole. A thread may take one again while it holds it.
struct TFHost_Mutex {
  void lock();
  bool try_lock();
  void unlock();

 private:
  std::recursive_mutex mutex_;
};

#endif  // TFHOST_RUNTIME_MUTEX_H_

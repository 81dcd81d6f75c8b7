// The thread pool. A caller posts its loop to whichever workers are idle and joins in itself, so
// callers never wait for each other, nor for a worker that has not woken up. There are no locks
// for a fork to inherit.
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <utility>

#include "host/threads.h"
#include "tfhost/extensions.h"

namespace {

constexpr int kMaxThreads = 256;
constexpr size_t kCacheLine = 64;
// Long enough to bridge the gap between two kernels. Waking a sleeper takes about a tenth of it.
constexpr std::chrono::microseconds kSpinTime{300};

thread_local int chosen_threads = 0;

// Whether `ready` came true within kSpinTime.
template <typename Ready>
bool SpinUntil(Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  for (int round = 0;; ++round) {
    for (int spin = 0; spin < 64; ++spin) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("yield");
#endif
    }
    if (std::chrono::steady_clock::now() > deadline) return false;
    // The thread that is awaited may be waiting for this very CPU.
    if (round >= 16) sched_yield();
  }
}

// One call of TFHost_ParallelFor. It lives on the caller's stack.
struct Loop {
  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  void Work(int slot) {
    for (int step = 0; step < slots; ++step) {
      Share& share = shares[(slot + step) % slots];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index < share.end) task(data, index, slot);
      }
    }
  }

  TFHost_Task task;
  void* data;
  int slots;
  std::atomic<int> finished_workers;
  Share shares[kMaxThreads];
};

class alignas(kCacheLine) Worker {
 public:
  // False if the worker is busy with another caller's loop, or cannot be started.
  bool Post(Loop* loop, int slot) {
    void* idle = nullptr;
    if (!mailbox_.compare_exchange_strong(idle, Busy())) return false;
    if (!started_ && !(started_ = Start())) {
      mailbox_ = nullptr;
      return false;
    }
    slot_ = slot;
    mailbox_ = loop;
    if (asleep_ && asleep_.exchange(0)) Futex(FUTEX_WAKE_PRIVATE);
    return true;
  }

  // False if the worker has already taken the loop.
  bool Withdraw(void* loop) {
    return mailbox_ == loop && mailbox_.compare_exchange_strong(loop, nullptr);
  }

  // Threads do not follow a fork into the child.
  void Forget() {
    mailbox_ = nullptr;
    asleep_ = 0;
    started_ = false;
  }

 private:
  void* Busy() { return this; }

  void Futex(int operation) { syscall(SYS_futex, &asleep_, operation, 1, nullptr, nullptr, 0); }

  bool Start() {
    // Signals that are sent to the process belong to the application's own threads.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    pthread_t thread;
    const auto serve = [](void* self) -> void* { static_cast<Worker*>(self)->Serve(); };
    const bool started = pthread_create(&thread, nullptr, serve, this) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    if (started) {
      pthread_setname_np(thread, "tfhost-kernels");
      pthread_detach(thread);
    }
    return started;
  }

  [[noreturn]] void Serve() {
    chosen_threads = 1;
    void* mail = nullptr;
    const auto has_mail = [&] { return (mail = mailbox_) != nullptr && mail != Busy(); };
    for (;;) {
      if (!SpinUntil(has_mail)) {
        asleep_ = 1;
        if (!has_mail()) Futex(FUTEX_WAIT_PRIVATE);
        asleep_ = 0;
      } else if (mailbox_.compare_exchange_strong(mail, Busy())) {
        Loop& loop = *static_cast<Loop*>(mail);
        loop.Work(slot_);
        // In this order, so that the caller finds the worker free for its next loop.
        mailbox_ = nullptr;
        ++loop.finished_workers;
      }
    }
  }

  // Null, a posted loop, or Busy(). Whoever sets Busy() owns `slot_` and `started_`.
  std::atomic<void*> mailbox_{nullptr};
  std::atomic<uint32_t> asleep_{0};
  int slot_ = 0;
  bool started_ = false;
};

Worker workers[kMaxThreads - 1];
std::atomic<int> default_threads{0};

void ResetAfterFork() {
  for (Worker& worker : workers) worker.Forget();
  default_threads = 0;
}

[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, ResetAfterFork);

int DefaultThreads() {
  if (default_threads == 0) {
    const char* setting = std::getenv("TFHOST_NUM_THREADS");
    long count = setting ? std::strtol(setting, nullptr, 10) : 0;
    if (count < 1) count = tfhost_usable_cpus("");
    default_threads = static_cast<int>(std::min<long>(count, kMaxThreads));
  }
  return default_threads;
}

void RunOnPool(int64_t count, TFHost_Task task, void* data, int slots, int pool_size) {
  Loop loop;
  loop.task = task;
  loop.data = data;
  loop.slots = slots;
  loop.finished_workers.store(0, std::memory_order_relaxed);
  int64_t start = 0;
  for (int slot = 0; slot < slots; ++slot) {
    loop.shares[slot].next.store(start, std::memory_order_relaxed);
    loop.shares[slot].end = start += count / slots + (slot < count % slots);
  }

  int posted = 0, asked = 0;
  for (; asked < pool_size && posted + 1 < slots; ++asked) {
    if (workers[asked].Post(&loop, posted + 1)) ++posted;
  }
  loop.Work(0);
  for (int index = 0; index < asked; ++index) posted -= workers[index].Withdraw(&loop);
  if (SpinUntil([&] { return loop.finished_workers == posted; })) return;
  while (loop.finished_workers != posted) usleep(50);
}

}  // namespace

int tfhost_set_threads(int count) {
  return std::exchange(chosen_threads, std::clamp(count, 0, kMaxThreads));
}

int TFHost_ThreadCount() { return chosen_threads ? chosen_threads : DefaultThreads(); }

void TFHost_ParallelFor(int64_t count, TFHost_Task task, void* data) {
  const int threads = TFHost_ThreadCount();
  const int previous = tfhost_set_threads(1);
  if (threads > 1 && count > 1) {
    const int slots = static_cast<int>(std::min<int64_t>(threads, count));
    RunOnPool(count, task, data, slots, std::max(threads, DefaultThreads()) - 1);
  } else {
    for (int64_t index = 0; index < count; ++index) task(data, index, 0);
  }
  tfhost_set_threads(previous);
}

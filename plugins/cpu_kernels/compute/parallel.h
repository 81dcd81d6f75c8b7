// Loops on the host's thread pool, or on this thread where the host has none.
#ifndef CPU_KERNELS_COMPUTE_PARALLEL_H_
#define CPU_KERNELS_COMPUTE_PARALLEL_H_

#include <atomic>
#include <functional>

#include "compute/dims.h"

namespace cpu {

// Work is counted in floats read or written. This much takes a few microseconds, which is
// the least that is worth handing to another thread.
constexpr Index kWorkOfATask = 1 << 14;
// With several tasks each, the threads that are ahead can take over from one that is delayed.
constexpr Index kTasksPerThread = 4;

// How many threads are worth using.
Index ThreadsFor(double work);

// Rethrows what a task threw.
void RunTasks(Index count, void (*task)(const void* closure, Index index), const void* closure);

template <typename Task>
void ParallelFor(Index count, const Task& task) {
  const auto call = [](const void* closure, Index i) { (*static_cast<const Task*>(closure))(i); };
  RunTasks(count, call, &task);
}

// Calls `task(begin, end)` on ranges that cover [0, count).
template <typename Task>
void ParallelRanges(Index count, double work_of_each, const Task& task) {
  const double work = count * work_of_each;
  const Index threads = ThreadsFor(work);
  if (threads == 1 && count > 0) return task(Index{0}, count);
  const bool is_long = threads > 1 && work >= threads * kTasksPerThread * kWorkOfATask;
  const Index parts = std::min(count, is_long ? threads * kTasksPerThread : threads);
  ParallelFor(parts, [&](Index part) {
    task(PartStart(count, parts, part), PartStart(count, parts, part + 1));
  });
}

// Work of a few microseconds gains from threads only if their cores share a cache, and the cores of
// a virtual machine move. So this times a few calls each way now and then, and keeps the faster.
class ThreadTrial {
 public:
  // Both must give the same result.
  void Run(const std::function<void()>& on_threads, const std::function<void()>& alone);

 private:
  std::atomic<uint32_t> calls_{0};
  std::atomic<int64_t> fastest_on_threads_{0}, fastest_alone_{0};
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_PARALLEL_H_

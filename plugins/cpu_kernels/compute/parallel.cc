#include "compute/parallel.h"

#include <chrono>
#include <exception>

#include "tfhost/extensions.h"

#pragma weak TFHost_ThreadCount
#pragma weak TFHost_ParallelFor

namespace cpu {

Index ThreadsFor(double work) {
  if (work < 2 * kWorkOfATask || !TFHost_ThreadCount) return 1;
  return static_cast<Index>(std::min<double>(work / kWorkOfATask, TFHost_ThreadCount()));
}

void RunTasks(Index count, void (*task)(const void* closure, Index index), const void* closure) {
  if (count <= 1 || !TFHost_ParallelFor) {
    for (Index index = 0; index < count; ++index) task(closure, index);
    return;
  }
  struct Tasks {
    void (*task)(const void*, Index);
    const void* closure;
    std::atomic<bool> failed;
    std::exception_ptr exception;
  } tasks{task, closure, false, nullptr};
  const TFHost_Task guarded = [](void* data, int64_t index, int) {
    Tasks& tasks = *static_cast<Tasks*>(data);
    try {
      tasks.task(tasks.closure, index);
    } catch (...) {
      if (!tasks.failed.exchange(true)) tasks.exception = std::current_exception();
    }
  };
  TFHost_ParallelFor(count, guarded, &tasks);
  if (tasks.failed) std::rethrow_exception(tasks.exception);
}

void ThreadTrial::Run(const std::function<void()>& on_threads, const std::function<void()>& alone) {
  constexpr uint32_t kPeriod = 1024, kTries = 8;
  const uint32_t call = calls_++ % kPeriod;
  if (call >= 2 * kTries) return fastest_on_threads_ < fastest_alone_ ? on_threads() : alone();
  const auto start = std::chrono::steady_clock::now();
  call < kTries ? on_threads() : alone();
  const int64_t taken = (std::chrono::steady_clock::now() - start).count();
  std::atomic<int64_t>& fastest = call < kTries ? fastest_on_threads_ : fastest_alone_;
  if (call % kTries == 0 || taken < fastest) fastest = taken;
}

}  // namespace cpu

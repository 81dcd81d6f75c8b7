#include "compute/parallel.h"

#include <atomic>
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

}  // namespace cpu

// Memory for the tensors of a run.
//
// Kernels say what they need only as they run. So the first run with some input shapes takes its
// memory from the heap, and notes each allocation and release. From those lifetimes, every block
// gets an offset in one arena, which later runs use for as long as they repeat the same sequence.
#ifndef TFHOST_RUNTIME_ARENA_H_
#define TFHOST_RUNTIME_ARENA_H_

#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "c_api/tensor.h"
#include "executor/mutex.h"

namespace tfhost {

struct Layout {
  // The offset of a block that outlives the run, as results do.
  static constexpr size_t kOnHeap = SIZE_MAX;
  struct Block {
    size_t size;
    size_t offset = kOnHeap;
  };

  // Gives blocks that are alive together offsets that keep them apart.
  void Place();

  std::vector<Block> blocks;
  std::vector<int> events;  // A block's index for its allocation, and ~index for its release.
  size_t bytes = 0;
  bool placed = false;
};

// The layouts of the input shapes that a program saw last.
class LayoutCache {
 public:
  using Key = std::vector<int64_t>;
  std::shared_ptr<const Layout> Find(const Key& key);
  // A null layout only forgets the old one.
  void Replace(const Key& key, std::shared_ptr<Layout> layout);

 private:
  TFHost_Mutex mutex_;
  std::list<std::pair<Key, std::shared_ptr<Layout>>> recent_;
};

// The arenas that no run is using. All programs of a session share them.
class ArenaPool {
 public:
  std::unique_ptr<Storage> Take(size_t bytes);
  void Return(std::unique_ptr<Storage> arena);

 private:
  TFHost_Mutex mutex_;
  std::vector<std::unique_ptr<Storage>> idle_;  // Smallest first.
};

// Large blocks that the iterations of a loop hand on to each other. They have room to spare, so a
// tensor that grows in each iteration, and never fits a layout, does not need fresh pages each
// time.
class SpareBlocks : public std::enable_shared_from_this<SpareBlocks> {
 public:
  std::shared_ptr<Storage> Allocate(size_t bytes);

 private:
  struct Lent;

  std::mutex mutex_;
  std::vector<std::unique_ptr<Storage>> idle_;  // Oldest first.
};

// The allocator of one run. Any thread may allocate and release.
class RunMemory : public std::enable_shared_from_this<RunMemory> {
 public:
  // With no layout, it records one. `spare` is null outside a loop.
  RunMemory(std::shared_ptr<const Layout> layout, ArenaPool& pool, SpareBlocks* spare);

  std::shared_ptr<Storage> Allocate(TF_DataType dtype, size_t bytes);

  // Ends a run that succeeded. An arena in which a kernel has kept a tensor stays with that tensor.
  // Returns whether the layout that it was given still holds.
  bool Finish(LayoutCache& cache, const LayoutCache::Key& key, ArenaPool& pool);

 private:
  struct RecordedBlock;
  struct ArenaBlock;
  std::shared_ptr<Storage> FromHeap(TF_DataType dtype, size_t bytes) const;
  void Release(int block);

  std::mutex mutex_;
  std::shared_ptr<const Layout> layout_;
  SpareBlocks* const spare_;
  std::shared_ptr<Layout> recording_;
  std::unique_ptr<Storage> arena_;
  size_t next_event_ = 0;
  // Once the run departs from the layout, the layout no longer says what is free.
  bool departed_ = false;
  int blocks_in_use_ = 0;
};

}  // namespace tfhost

#endif  // TFHOST_RUNTIME_ARENA_H_

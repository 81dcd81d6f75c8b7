#include "executor/arena.h"

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>

namespace tfhost {
namespace {

constexpr size_t kMaxLayouts = 16;
constexpr size_t kMaxIdleArenas = 8;
// Placement takes time for each pair of blocks that are alive together.
constexpr size_t kMaxOverlaps = 1 << 21;
constexpr size_t kMaxSpareBlocks = 32;
// The C library reuses smaller blocks well enough.
constexpr size_t kMinSpareBytes = 128 << 10;
constexpr size_t kHugePage = 2 << 20;

// With a gap after each block, in which AddressSanitizer sees an overrun.
size_t Footprint(size_t bytes) { return (bytes / kAlignment + 1) * kAlignment; }

struct MappedStorage : Storage {
  explicit MappedStorage(size_t bytes) {
    const size_t padding = bytes >= kHugePage ? kHugePage : 0;
    size = padding ? (bytes + kHugePage - 1) / kHugePage * kHugePage : bytes;
    length = size + padding;
    start = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    data = start;
    if (padding) {
      data = static_cast<char*>(start) + -reinterpret_cast<uintptr_t>(start) % kHugePage;
      madvise(data, size, MADV_HUGEPAGE);
    }
    ASAN_POISON_MEMORY_REGION(data, size);
  }
  ~MappedStorage() override {
    ASAN_UNPOISON_MEMORY_REGION(data, size);
    munmap(start, length);
  }
  void* start;
  size_t length;
};

}  // namespace

void Layout::Place() {
  placed = true;
  std::vector<int> order;
  std::vector<bool> is_released(blocks.size());
  for (int event : events) {
    if (event >= 0) continue;
    order.push_back(~event);
    is_released[~event] = true;
  }

  std::vector<std::vector<int>> overlapping(blocks.size());
  std::vector<int> alive;
  size_t overlaps = 0;
  for (int event : events) {
    if (event < 0) {
      alive.erase(std::find(alive.begin(), alive.end(), ~event));
    } else if (is_released[event]) {
      if ((overlaps += alive.size()) > kMaxOverlaps) {
        events.erase(std::remove_if(events.begin(), events.end(), [](int e) { return e < 0; }),
                     events.end());
        return;
      }
      overlapping[event] = alive;
      for (int other : alive) overlapping[other].push_back(event);
      alive.push_back(event);
    }
  }

  // The largest first, each in the lowest gap that holds it.
  std::stable_sort(order.begin(), order.end(),
                   [&](int a, int b) { return blocks[a].size > blocks[b].size; });
  for (int index : order) {
    std::vector<int>& others = overlapping[index];
    std::sort(others.begin(), others.end(),
              [&](int a, int b) { return blocks[a].offset < blocks[b].offset; });
    const size_t size = Footprint(blocks[index].size);
    size_t offset = 0;
    for (int other : others) {
      if (blocks[other].offset >= offset + size) break;
      offset = std::max(offset, blocks[other].offset + Footprint(blocks[other].size));
    }
    blocks[index].offset = offset;
    bytes = std::max(bytes, offset + size);
  }
}

std::shared_ptr<const Layout> LayoutCache::Find(const Key& key) {
  const std::lock_guard lock(mutex_);
  for (auto entry = recent_.begin(); entry != recent_.end(); ++entry) {
    if (entry->first != key) continue;
    recent_.splice(recent_.begin(), recent_, entry);
    // Shapes that never come back are never placed.
    if (!entry->second->placed) entry->second->Place();
    return entry->second;
  }
  return nullptr;
}

void LayoutCache::Replace(const Key& key, std::shared_ptr<Layout> layout) {
  const std::lock_guard lock(mutex_);
  recent_.remove_if([&](const auto& entry) { return entry.first == key; });
  if (layout) recent_.emplace_front(key, std::move(layout));
  if (recent_.size() > kMaxLayouts) recent_.pop_back();
}

std::unique_ptr<Storage> ArenaPool::Take(size_t bytes) {
  const std::lock_guard lock(mutex_);
  for (auto arena = idle_.begin(); arena != idle_.end(); ++arena) {
    if ((*arena)->size < bytes) continue;
    std::unique_ptr<Storage> taken = std::move(*arena);
    idle_.erase(arena);
    return taken;
  }
  if (!idle_.empty()) idle_.pop_back();  // The new one does its work too.
  return std::make_unique<MappedStorage>(bytes);
}

void ArenaPool::Return(std::unique_ptr<Storage> arena) {
  const std::lock_guard lock(mutex_);
  const auto larger = std::find_if(idle_.begin(), idle_.end(),
                                   [&](const auto& other) { return other->size >= arena->size; });
  idle_.insert(larger, std::move(arena));
  if (idle_.size() > kMaxIdleArenas) idle_.erase(idle_.begin());
}

struct SpareBlocks::Lent : Storage {
  ~Lent() override {
    ASAN_UNPOISON_MEMORY_REGION(block->data, block->size);
    const std::shared_ptr<SpareBlocks> spare = lender.lock();
    if (!spare) return;
    const std::lock_guard lock(spare->mutex_);
    if (spare->idle_.size() == kMaxSpareBlocks) spare->idle_.erase(spare->idle_.begin());
    spare->idle_.push_back(std::move(block));
  }
  std::unique_ptr<Storage> block;
  std::weak_ptr<SpareBlocks> lender;
};

std::shared_ptr<Storage> SpareBlocks::Allocate(size_t bytes) {
  std::unique_ptr<Storage> block;
  {
    const std::lock_guard lock(mutex_);
    idle_.reserve(kMaxSpareBlocks);  // So that giving a block back cannot throw.
    const auto fitting = std::find_if(idle_.rbegin(), idle_.rend(), [&](const auto& idle) {
      return bytes <= idle->size && idle->size <= 2 * bytes;
    });
    if (fitting != idle_.rend()) {
      block = std::move(*fitting);
      idle_.erase(std::next(fitting).base());
    } else if (!idle_.empty()) {
      idle_.erase(idle_.begin());  // It has probably been outgrown.
    }
  }
  if (!block) block = std::make_unique<HeapStorage>(bytes + bytes / 4);
  const auto lent = std::make_shared<Lent>();
  lent->data = block->data;
  lent->size = bytes;
  lent->owned = true;
  ASAN_POISON_MEMORY_REGION(static_cast<char*>(block->data) + bytes, block->size - bytes);
  lent->block = std::move(block);
  lent->lender = weak_from_this();
  return lent;
}

struct RunMemory::RecordedBlock : Storage {
  RecordedBlock(std::shared_ptr<RunMemory> memory, int index, std::shared_ptr<Storage> block)
      : Storage(*block), block(std::move(block)), memory(std::move(memory)), index(index) {}
  ~RecordedBlock() override { memory->Release(index); }
  std::shared_ptr<Storage> block;
  std::shared_ptr<RunMemory> memory;
  int index;
};

struct RunMemory::ArenaBlock : Storage {
  ArenaBlock(std::shared_ptr<RunMemory> run_memory, int index, size_t bytes)
      : memory(std::move(run_memory)), index(index) {
    data = static_cast<char*>(memory->arena_->data) + memory->layout_->blocks[index].offset;
    size = bytes;
    owned = in_arena = true;
    ASAN_UNPOISON_MEMORY_REGION(data, size);
  }
  ~ArenaBlock() override {
    ASAN_POISON_MEMORY_REGION(data, size);
    memory->Release(index);
  }
  std::shared_ptr<RunMemory> memory;
  int index;
};

RunMemory::RunMemory(std::shared_ptr<const Layout> layout, ArenaPool& pool, SpareBlocks* spare)
    : layout_(std::move(layout)), spare_(spare) {
  if (!layout_) {
    recording_ = std::make_shared<Layout>();
  } else if (layout_->bytes > 0) {
    arena_ = pool.Take(layout_->bytes);
  }
}

std::shared_ptr<Storage> RunMemory::Allocate(TF_DataType dtype, size_t bytes) {
  if (bytes <= kAlignment || dtype == TF_STRING) return NewStorage(dtype, bytes);
  const std::lock_guard lock(mutex_);
  if (recording_) {
    const int index = static_cast<int>(recording_->blocks.size());
    recording_->blocks.push_back({bytes});
    recording_->events.push_back(index);
    return std::make_shared<RecordedBlock>(shared_from_this(), index, FromHeap(dtype, bytes));
  }
  const bool has_event = !departed_ && next_event_ < layout_->events.size();
  const int index = has_event ? layout_->events[next_event_++] : -1;
  if (index >= 0 && layout_->blocks[index].offset == Layout::kOnHeap) {
    return FromHeap(dtype, bytes);
  }
  if (index < 0 || bytes > layout_->blocks[index].size) {
    departed_ = true;
    return FromHeap(dtype, bytes);
  }
  ++blocks_in_use_;
  return std::make_shared<ArenaBlock>(shared_from_this(), index, bytes);
}

std::shared_ptr<Storage> RunMemory::FromHeap(TF_DataType dtype, size_t bytes) const {
  return spare_ && bytes >= kMinSpareBytes ? spare_->Allocate(bytes) : NewStorage(dtype, bytes);
}

void RunMemory::Release(int block) {
  const std::lock_guard lock(mutex_);
  if (recording_) {
    recording_->events.push_back(~block);
  } else if (layout_) {
    --blocks_in_use_;
    departed_ = departed_ || next_event_ == layout_->events.size() ||
                layout_->events[next_event_++] != ~block;
  }
}

bool RunMemory::Finish(LayoutCache& cache, const LayoutCache::Key& key, ArenaPool& pool) {
  std::unique_lock lock(mutex_);
  const bool is_outdated = recording_ || departed_ || blocks_in_use_ > 0;
  std::shared_ptr<Layout> recorded = std::move(recording_);
  std::unique_ptr<Storage> idle = blocks_in_use_ == 0 ? std::move(arena_) : nullptr;
  departed_ = true;
  // The cache and the pool wait for a fork, and the thread that forks may release a block.
  lock.unlock();
  if (is_outdated) cache.Replace(key, std::move(recorded));
  if (idle) pool.Return(std::move(idle));
  return !is_outdated;
}

}  // namespace tfhost

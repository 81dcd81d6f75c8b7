#include "compute/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "compute/dims.h"

namespace cpu {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr Index kMaxKeptFloats = 4 << 20;

// Scratch memory nests, so a thread keeps a stack of blocks.
struct KeptBlocks {
  static constexpr int kDepth = 4;
  Floats blocks[kDepth];
  int in_use = 0;
};
thread_local KeptBlocks kept_blocks;

}  // namespace

Floats::Floats(Index count) {
  // Huge pages are faster both to fault in and to stream through.
  const size_t bytes = CheckedProduct(std::max<Index>(count, 1), sizeof(float));
  void* memory;
  if (posix_memalign(&memory, bytes >= kHugePage ? kHugePage : 64, bytes) != 0) {
    Fail(TF_RESOURCE_EXHAUSTED, "cannot allocate ", static_cast<Index>(bytes), " bytes");
  }
  if (bytes >= kHugePage) madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  data_ = {static_cast<float*>(memory), Release{count}};
}

Floats::Floats(const UnalignedFloat* values, Index count) : Floats(count + kMaxLanes) {
  std::fill_n(data() + count, kMaxLanes, 0.0f);
  if (count > 0) std::memcpy(data(), values, count * sizeof(float));
}

void Floats::Release::operator()(float* data) const { std::free(data); }

Scratch::Scratch(Index count) {
  KeptBlocks& kept = kept_blocks;
  if (kept.in_use < KeptBlocks::kDepth) floats_ = std::move(kept.blocks[kept.in_use]);
  if (floats_.size() < count) floats_ = Floats(count);
  ++kept.in_use;
}

Scratch::~Scratch() {
  KeptBlocks& kept = kept_blocks;
  if (--kept.in_use < KeptBlocks::kDepth && floats_.size() <= kMaxKeptFloats) {
    kept.blocks[kept.in_use] = std::move(floats_);
  }
}

}  // namespace cpu

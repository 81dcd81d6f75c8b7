// Matrix products: cuts one into tasks, a task into blocks that fit the cache, and those into
// tiles.
#ifndef CPU_KERNELS_COMPUTE_PRODUCT_H_
#define CPU_KERNELS_COMPUTE_PRODUCT_H_

#include <functional>
#include <vector>

#include "compute/panels.h"
#include "compute/program.h"

namespace cpu {

// How many multiply-adds take as long as one unit of work.
constexpr double kProductsPerWork = 8;

// Where the rows of the left matrix begin: at the points of a grid over a batch of images. They are
// read in place, so a convolution needs no copy of its patches.
struct LeftRows {
  static LeftRows OfMatrix(const float* data, Index rows, Index stride) {
    return {data, 1, 1, rows, 0, 0, stride};
  }
  Index count() const { return images * height * width; }

  const float* data;
  Index images, height, width;
  Index image_stride, y_stride, x_stride;
  // Unless null, a row for each image, which multiplies all of its rows. They must be one segment.
  const float* gate = nullptr;
};

// Multiplies `count` rows by one panel, whose part of `tile` is filled in. Meanwhile it
// prefetches a panel of the same size at `upcoming`.
void MultiplyPanel(const Routines& routines, Tile tile, Index vectors, Index count,
                   const void* upcoming);

struct Interval {
  Index begin, end;
};

// Cuts a product of so many multiply-adds into parts, for as many threads as it is worth.
void ForEachPart(const Routines& routines, Index rows, Index columns, Index panels, double products,
                 const std::function<void(Interval rows, Interval panels)>& run_part);

class Product {
 public:
  // The lengths of the segments add up to the depth of the panels.
  Product(const Routines& routines, const Panels& right, const std::vector<Segment>& segments);
  Product(const Routines& routines, const Panels& right)
      : Product(routines, right, {{0, right.depth()}}) {}

  void Run(const LeftRows& left, const Epilogue& epilogue, float* out, Index out_stride) const;

  const Panels& right() const { return right_; }

  using Range = Interval;
  // Part of the product, on this thread. `out` and the addend point at that part's corner.
  void RunPart(const LeftRows& left, Range rows, Range panels, const Epilogue& epilogue, float* out,
               Index out_stride) const;

 private:
  // Consecutive segments, few enough that the rows of a block stay in the cache.
  struct Slab {
    size_t first_segment, end_segment;
    Index first_row, depth;
  };

  void RunBlock(const float* const* rows, Index count, Range panels, const Epilogue& epilogue,
                float* out, Index out_stride) const;

  const Routines& routines_;
  const Panels& right_;
  std::vector<Segment> segments_;
  std::vector<Slab> slabs_;
  Index block_rows_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_PRODUCT_H_

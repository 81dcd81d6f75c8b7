// The inner loops, which are built once for each instruction set. Each runs on one thread and
// trusts its arguments. All strides are in floats.
#ifndef CPU_KERNELS_SIMD_ROUTINES_H_
#define CPU_KERNELS_SIMD_ROUTINES_H_

#include <cstddef>
#include <cstdint>
#include <limits>

namespace cpu {

using Index = int64_t;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr int kMaxLanes = 16;
constexpr int kMaxTileRows = 6;
constexpr int kMaxPanelVectors = 4;

// ReLU and ReLU6 cost nothing while results are still in registers. A NaN passes through.
struct Clamp {
  float low = -kInfinity;
  float high = kInfinity;
};

// Part of a row of the left matrix. For a convolution, a row is a patch of the image, in pieces.
struct Segment {
  Index offset;
  Index length;
};

// out = clamp(rows x panel + bias + addend), for as many rows and columns as fit in registers.
struct Tile {
  const float* const* rows;
  const Segment* segments;
  const Segment* segments_end;
  const float* panel;  // Its rows are read as whole vectors, and so is the bias.
  Index panel_stride;
  const float* bias;    // May be null.
  const float* addend;  // May be null, or `out`.
  Index addend_stride;
  float* out;
  Index out_stride;
  Index columns;
  Clamp clamp;
  // Memory to fetch meanwhile. For each row of the panel, the address advances by the step.
  uintptr_t prefetch;
  uintptr_t prefetch_step;
};

// How a window moves along one axis of an image.
struct Axis {
  Index size, extent, stride, dilation, before, outputs;
};

// One output row of a depthwise convolution, from the rows of the window that are not padding.
struct DepthwiseRow {
  const float* const* rows;
  Index row_count;
  Index pixel_stride;
  const float* filter;  // [row_count, x.extent, out_stride]
  const float* bias;
  float* out;
  Index out_stride;
  Index channels;
  Axis x;
  Clamp clamp;
};

// One output row of a pool, likewise.
struct PoolRow {
  const float* first_row;
  Index slice_count, slice_stride;
  Index row_count;
  Index channels;
  Axis x;
  float initial;
  float* out;
};

// Winograd's F(4x4, 3x3) turns a square of 6x6 inputs into 36 planes, and those into 4x4 outputs.
// It interpolates at 0, infinity, and plus and minus these two, which round less than 1 and 2 do.
constexpr int kWinogradInputs = 6;
constexpr int kWinogradOutputs = 4;
constexpr int kWinogradPlanes = kWinogradInputs * kWinogradInputs;
constexpr float kWinogradNear = 0.625f;
constexpr float kWinogradFar = 1.5f;

struct WinogradOutput {
  const float* planes;  // Read as whole vectors, and so is the bias.
  Index plane_stride;
  const float* bias;
  const float* addend;  // May be null. Laid out as `out` is.
  float* out;
  Index row_stride, pixel_stride;
  Index height, width, channels;
  Clamp clamp;
};

// What one step of an elementwise chain computes. `out` may be `x` or `y`.
struct ElementwiseFunction {
  enum Operands { kOne, kOneAndScalar, kTwo };
  const char* name;
  Operands operands;
  void (*apply)(const float* x, const float* y, float* out, Index count);
};

struct Reducer {
  float (*along_row)(const float* x, Index count);
  void (*down_columns)(const float* x, Index rows, Index stride, float* out, Index columns);
};

struct Routines {
  using MultiplyTile = void (*)(const Tile&);

  int lanes;
  int tile_rows;
  int panel_vectors;
  MultiplyTile multiply[kMaxTileRows][kMaxPanelVectors];  // By rows - 1, and vectors - 1.

  void (*depthwise)(const DepthwiseRow&);
  void (*max_pool)(const PoolRow&);
  void (*average_pool)(const PoolRow&);

  void (*winograd_input)(const float* const* pixels, Index channels, float* planes,
                         Index plane_stride);
  bool (*winograd_output)(const WinogradOutput&);  // Whether all products were finite.

  const ElementwiseFunction* functions;
  const ElementwiseFunction* functions_end;

  Reducer sum, max, min;
  void (*softmax)(const float* x, float* out, Index count);
  void (*log_softmax)(const float* x, float* out, Index count);
  void (*layer_norm)(const float* x, const float* scale, const float* offset, float epsilon,
                     float* out, Index count);
};

// For the widest instruction set that both the processor and TFHOST_CPU_ISA allow.
const Routines& ChooseRoutines();

}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_ROUTINES_H_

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
// With this few rows, a product only waits for its weights to arrive.
constexpr int kFewRows = 2;

// How the elements of a panel are stored. A tile widens them to floats as it reads them.
enum WeightFormat { kFloat32, kFloat16, kBFloat16, kInt8, kWeightFormats };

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

// out = clamp(rows x panel * scale + bias + addend), for as many rows and columns as fit in
// registers.
struct Tile {
  const float* const* rows;
  const Segment* segments;
  const Segment* segments_end;
  WeightFormat format;
  const void* panel;    // Its rows are read as whole vectors, and so are the scale and the bias.
  Index panel_stride;   // In its own elements.
  const float* scale;   // Not for kFloat32, whose panels are scaled already.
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

// Products of 8-bit integers work on blocks of 64 numbers along the depth. A block is 16 quads of
// four bytes, and quad j holds the numbers j, 16 + j, 32 + j and 48 + j.
//
// Without VNNI, the products of each half of a block are summed in 16 bits, which nearly halves the
// multiplications. Nothing saturates or overflows, because the step between integers is chosen so:
//  - No half of a block is longer than 181 as a vector, so no dot product of two passes 181 * 181.
//  - Two weights that share 16 bits add up to 128 at most, and so may each be multiplied by 255.
constexpr int kBlockDepth = 64;
constexpr int kBlockQuads = kBlockDepth / 4;
constexpr float kLargestInteger = 127;
constexpr float kLongestHalf = 178;  // Rounding adds up to sqrt(32) / 2.

// A row of floats as integers.
struct Quantized {
  float step;      // NaN if the row is not finite.
  bool is_coarse;  // A few outliers have left few digits to the other numbers.
};

// One row of the left matrix: out = quads x panel * step * scale + bias + addend.
struct QuantizedRow {
  const uint32_t* quads;  // Each byte is 128 more than its integer.
  float step;
  const float* bias;    // May be null.
  const float* addend;  // May be null, or the `out` of an earlier row.
  float* out;
};

struct QuantizedTile {
  const QuantizedRow* rows;
  // For each block, 1 + kBlockQuads lines with 32 bits for each column. The first line has the
  // negated sum of each half, and the others have quads of signed bytes.
  const uint32_t* panel;
  Index blocks;
  const float* scale;
  Index first_column, columns;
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
  // By rows - 1, and vectors - 1. Only kFloat32 has panels of less than the full width.
  MultiplyTile multiply[kWeightFormats][kMaxTileRows][kMaxPanelVectors];
  void (*multiply_quantized[kMaxTileRows])(const QuantizedTile&);
  // These fill whole blocks of quads. `remainder` gets what rounding lost, if the row is coarse.
  Quantized (*quantize_row)(const float* x, Index count, uint32_t* quads, float* remainder);
  float (*quantize_weights)(const float* x, Index count, uint32_t* quads);
  // The dot product of `x` with each of `count` rows.
  void (*dot_rows)(const float* x, const float* rows, Index stride, Index depth, float* out,
                   Index count);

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

  // `gates` point at the input, forget, candidate and output gates, before their activations.
  void (*lstm_cell)(const float* const* gates, float forget_bias, const float* c, float* new_c,
                    float* new_h, Index units);
  void (*gru_cell)(const float* of_input, const float* of_state, const float* h, float* new_h,
                   Index units);
};

// For the widest instruction set that both the processor and TFHOST_CPU_ISA allow.
const Routines& ChooseRoutines();

}  // namespace cpu

#endif  // CPU_KERNELS_SIMD_ROUTINES_H_

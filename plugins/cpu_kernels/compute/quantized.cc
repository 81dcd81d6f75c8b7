#include "compute/quantized.h"

#include "compute/parallel.h"

namespace cpu {
namespace {

// Past this, the sums of the blocks could overflow 32 bits.
constexpr Index kMaxQuantizedDepth = 1 << 20;
// A block of left rows takes up to this much of the second-level cache.
constexpr Index kQuantizedBlockBytes = 128 << 10;
constexpr Index kMaxQuantizedBlockRows = 60;

uint32_t NegatedSums(const uint32_t* quads) {
  int sums[2] = {};
  for (int quad = 0; quad < kBlockQuads; ++quad) {
    for (int byte = 0; byte < 4; ++byte)
      sums[byte / 2] -= static_cast<int8_t>(quads[quad] >> 8 * byte);
  }
  return (sums[0] & 0xffff) | static_cast<uint32_t>(sums[1]) << 16;
}

}  // namespace

QuantizedWeights::QuantizedWeights(const Routines& routines, const MatrixView& matrix,
                                   const float* scale)
    : routines_(routines),
      depth_(matrix.rows),
      columns_(matrix.columns),
      blocks_(CeilDiv(depth_, kBlockDepth)),
      width_(routines.panel_vectors * routines.lanes),
      panels_(CeilDiv(columns_, width_)) {
  DeclineUnless(depth_ <= kMaxQuantizedDepth, "sums of up to 1,048,576 integers");
  packed_ = Floats(CheckedProduct(panels_ * width_, blocks_ * (1 + kBlockQuads)));
  scale_ = Floats(panels_ * width_);
  ParallelRanges(panels_, 4.0 * depth_ * width_, [&](Index begin, Index end) {
    for (Index panel = begin; panel < end; ++panel) PackPanel(matrix, scale, panel);
  });
}

uint32_t* QuantizedWeights::PanelAt(Index panel) const {
  return reinterpret_cast<uint32_t*>(packed_.data()) + panel * blocks_ * (1 + kBlockQuads) * width_;
}

void QuantizedWeights::PackPanel(const MatrixView& matrix, const float* scale, Index panel) {
  const Index first = panel * width_, used = std::min(width_, columns_ - first);
  const Scratch columns(width_ * depth_), rounded(blocks_ * kBlockQuads);
  matrix.WidenColumns(first, used, columns.data());
  std::fill(columns.data() + used * depth_, columns.data() + width_ * depth_, 0.0f);
  for (Index column = 0; column < width_; ++column) {
    uint32_t* quads = reinterpret_cast<uint32_t*>(rounded.data());
    const float step = routines_.quantize_weights(columns.data() + column * depth_, depth_, quads);
    scale_.data()[first + column] = column < used ? step * scale[first + column] : 0;
    uint32_t* to = PanelAt(panel) + column;
    for (Index block = 0; block < blocks_; ++block) {
      *to = NegatedSums(quads);
      for (int line = 1; line <= kBlockQuads; ++line) to[line * width_] = *quads++;
      if (block + 1 < blocks_) to += (1 + kBlockQuads) * width_;
    }
  }
}

void QuantizedWeights::Multiply(const float* x, Index rows, const Epilogue& epilogue,
                                float* out) const {
  // A coarse row is multiplied a second time, with what its first rounding lost.
  const Index length = blocks_ * kBlockQuads;
  const Scratch scratch(2 * CheckedProduct(rows, length + 1));
  uint32_t* const quads = reinterpret_cast<uint32_t*>(scratch.data());
  uint32_t* const fine_quads = quads + rows * length;
  float* const steps = scratch.data() + 2 * rows * length;
  float* const fine_steps = steps + rows;
  ParallelRanges(rows, 2.0 * depth_, [&](Index begin, Index end) {
    const Scratch lost(depth_);
    for (Index row = begin; row < end; ++row) {
      const auto [step, is_coarse] =
          routines_.quantize_row(x + row * depth_, depth_, quads + row * length, lost.data());
      steps[row] = step;
      fine_steps[row] =
          is_coarse
              ? routines_.quantize_row(lost.data(), depth_, fine_quads + row * length, nullptr).step
              : 0;
    }
  });

  const Index fitting = kQuantizedBlockBytes / (blocks_ * kBlockDepth);
  const Index most = std::clamp<Index>(fitting, routines_.tile_rows, kMaxQuantizedBlockRows);
  const auto run_part = [&](Interval some_rows, Interval panels) {
    const Index total = some_rows.end - some_rows.begin;
    const Index block = RoundUp(CeilDiv(total, CeilDiv(total, most)), routines_.tile_rows);
    const Index first_column = panels.begin * width_;
    const Index columns = std::min(panels.end * width_, columns_) - first_column;
    for (Index first = some_rows.begin; first < some_rows.end; first += block) {
      const Index end = std::min(first + block, some_rows.end);
      QuantizedRow listed[2 * kMaxQuantizedBlockRows];
      Index count = 0;
      for (Index row = first; row < end; ++row) {
        float* const result = out + row * columns_;
        const float* addend = epilogue.addend ? epilogue.addend + row * columns_ : nullptr;
        listed[count++] = {quads + row * length, steps[row], epilogue.bias, addend, result};
        if (fine_steps[row] == 0) continue;
        listed[count++] = {fine_quads + row * length, fine_steps[row], nullptr, result, result};
      }
      MultiplyBlock(listed, count, panels);
      for (Index row = first; row < end; ++row) {
        epilogue.activation.Apply(out + row * columns_ + first_column, columns);
      }
    }
  };
  const double products = std::max<double>(rows, 4) * columns_ * (depth_ + 16) / 2;
  ForEachPart(routines_, rows, columns_, panels_, products, std::cref(run_part));
}

void QuantizedWeights::MultiplyBlock(const QuantizedRow* rows, Index count, Interval panels) const {
  const Index tiles = CeilDiv(count, routines_.tile_rows);
  const Index fewest = count / tiles, with_more = count % tiles;
  for (Index panel = panels.begin; panel < panels.end; ++panel) {
    const Index first = panel * width_;
    QuantizedTile tile{rows,          PanelAt(panel), blocks_,
                       scale_.data(), first,          std::min(width_, columns_ - first)};
    for (Index index = 0; index < tiles; ++index) {
      const Index height = fewest + (index < with_more);
      routines_.multiply_quantized[height - 1](tile);
      tile.rows += height;
    }
  }
}

}  // namespace cpu

#include "compute/attention.h"

#include <deque>
#include <utility>

#include "compute/parallel.h"
#include "compute/product.h"

namespace cpu {
namespace {

// The scores of a block of queries take about this many floats of the second-level cache.
constexpr Index kScoreFloats = 24 << 10;

Index TotalRows(const std::vector<Matrices<const float>>& pieces) {
  Index total = 0;
  for (const auto& piece : pieces) total += piece.rows;
  return total;
}

// A piece of the keys or the values, as the right matrix of a product.
class RightPiece {
 public:
  RightPiece(const Routines& routines, const MatrixView& layout, Index left_rows)
      : routines_(routines),
        matrix_(layout),
        panels_(routines, layout.rows, layout.columns),
        product_(routines, panels_),
        uses_dots_(left_rows <= kFewRows && layout.row_stride == 1),
        packs_(!uses_dots_ && (left_rows > routines.tile_rows || layout.column_stride != 1 ||
                               layout.columns % routines.lanes != 0)) {}

  Index packed_size() const { return packs_ ? panels_.packed_size() : 0; }

  void Read(const float* data, float* room) {
    if (data == std::exchange(matrix_.data, data)) return;
    packs_ ? panels_.Pack(matrix_, nullptr, room) : panels_.UseInPlace(data, matrix_.row_stride);
  }

  void Multiply(const LeftRows& left, bool accumulates, float* out, Index out_stride) const {
    if (!uses_dots_) {
      return product_.RunPart(left, {0, left.count()}, {0, panels_.count()},
                              {nullptr, accumulates ? out : nullptr, {}}, out, out_stride);
    }
    const Scratch dots(accumulates ? matrix_.columns : 0);
    for (Index row = 0; row < left.count(); ++row) {
      float* const result = out + row * out_stride;
      routines_.dot_rows(left.data + row * left.x_stride, static_cast<const float*>(matrix_.data),
                         matrix_.column_stride, matrix_.rows, accumulates ? dots.data() : result,
                         matrix_.columns);
      for (Index i = 0; accumulates && i < matrix_.columns; ++i) result[i] += dots.data()[i];
    }
  }

 private:
  const Routines& routines_;
  MatrixView matrix_;
  Panels panels_;
  Product product_;
  bool uses_dots_, packs_;
};

// What one thread needs to attend with blocks of queries.
class AttentionWorker {
 public:
  AttentionWorker(const Routines& routines, const Attention& attention, Index block_rows)
      : routines_(routines),
        self_(attention),
        length_(TotalRows(attention.keys)),
        scores_(CheckedProduct(block_rows, length_)),
        packed_(ListPieces(block_rows)) {}

  void Attend(Index item, Index first, Index count) {
    float* room = packed_.data();
    auto piece = pieces_.begin();
    const auto next_piece = [&](const Matrices<const float>& source) -> const RightPiece& {
      piece->Read(source.At(item, self_.batch), room);
      room += piece->packed_size();
      return *piece++;
    };
    const Index stride = self_.queries.row_stride;
    const float* queries = self_.queries.At(item, self_.batch) + first * stride;
    float* scores = scores_.data();
    for (const auto& keys : self_.keys) {
      next_piece(keys).Multiply(LeftRows::OfMatrix(queries, count, stride), false, scores, length_);
      scores += keys.rows;
    }
    Normalize(item, first, count);
    float* const out = self_.out.At(item, self_.batch) + first * self_.out.row_stride;
    scores = scores_.data();
    for (const auto& values : self_.values) {
      next_piece(values).Multiply(LeftRows::OfMatrix(scores, count, length_),
                                  scores != scores_.data(), out, self_.out.row_stride);
      scores += values.rows;
    }
  }

 private:
  // Returns the room that they need.
  Index ListPieces(Index block_rows) {
    for (const auto& k : self_.keys) {
      const MatrixView transposed{nullptr, k.columns, k.rows, k.column_stride, k.row_stride};
      pieces_.emplace_back(routines_, transposed, block_rows);
    }
    for (const auto& v : self_.values) {
      const MatrixView layout{nullptr, v.rows, v.columns, v.row_stride, v.column_stride};
      pieces_.emplace_back(routines_, layout, block_rows);
    }
    Index size = 0;
    for (const RightPiece& piece : pieces_) size += piece.packed_size();
    return size;
  }

  void Normalize(Index item, Index first, Index count) {
    float* const scores = scores_.data();
    if (self_.adjust) {
      Operand operands[Program::kMaxInputs];
      Operand* operand = operands;
      *operand++ = {scores, {count, length_}};
      for (const auto& term : self_.terms) {
        *operand++ = {term.At(item, self_.batch) + first * term.row_stride,
                      {term.row_stride ? count : 1, term.columns}};
      }
      self_.adjust->Run(operands, {count, length_}, scores);
    }
    const float fill = self_.fill;
    for (Index row = 0; row < count; ++row) {
      float* const line = scores + row * length_;
      for (const auto& keep : self_.keep) {
        const uint8_t* kept = keep.At(item, self_.batch) + (first + row) * keep.row_stride;
        if (keep.columns > 1) {
          for (Index i = 0, end = length_; i < end; ++i) line[i] = kept[i] ? line[i] : fill;
        } else if (!*kept) {
          std::fill_n(line, length_, fill);
        }
      }
      routines_.softmax(line, line, length_);
    }
  }

  const Routines& routines_;
  const Attention& self_;
  const Index length_;
  std::deque<RightPiece> pieces_;  // The keys' and then the values'. They must not move.
  const Scratch scores_, packed_;
};

}  // namespace

void Attention::Run(const Routines& routines) const {
  const Index items = batch.Elements(), length = TotalRows(keys);
  const double work =
      static_cast<double>(out.rows) * length *
      (16 + (queries.columns + out.columns) / std::min<double>(out.rows, kProductsPerWork));
  // With fewer heads than threads, the threads share the queries of each.
  const Index fitting = std::max<Index>(kScoreFloats / length, 4 * routines.tile_rows);
  const Index wanted =
      std::max(CeilDiv(out.rows, fitting), CeilDiv(ThreadsFor(items * work), items));
  const Index block_rows =
      std::min(RoundUp(CeilDiv(out.rows, wanted), routines.tile_rows), out.rows);
  const Index blocks = CeilDiv(out.rows, block_rows);
  ParallelRanges(items * blocks, work / blocks, [&](Index begin, Index end) {
    AttentionWorker worker(routines, *this, block_rows);
    for (Index task = begin; task < end; ++task) {
      const Index first = task % blocks * block_rows;
      worker.Attend(task / blocks, first, std::min(block_rows, out.rows - first));
    }
  });
}

}  // namespace cpu

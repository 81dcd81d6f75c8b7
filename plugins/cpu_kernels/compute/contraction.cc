#include "compute/contraction.h"

#include <optional>

#include "compute/parallel.h"
#include "compute/product.h"
#include "compute/strided_copy.h"

namespace cpu {
namespace {

// The stride with which some axes can be walked as one, if there is one.
std::optional<Index> JointStride(Dims sizes, Dims strides) {
  Dims same = strides;
  Coalesce(sizes, {&strides, &same});
  return sizes.size() == 1 ? std::optional(strides[0]) : std::nullopt;
}

// One tensor's part in a product: a matrix where its strides allow, or else a dense copy of one.
struct Matrix {
  Matrix(const Dims& row_sizes, const Dims& row_strides, const Dims& column_sizes,
         const Dims& column_strides, bool needs_dense_rows)
      : rows(row_sizes.Elements()),
        columns(column_sizes.Elements()),
        shape(row_sizes.Then(column_sizes)),
        strides(row_strides.Then(column_strides)) {
    const auto down = JointStride(row_sizes, row_strides);
    const auto across = JointStride(column_sizes, column_strides);
    is_copied = !down || !across || (needs_dense_rows && *across != 1);
    row_stride = is_copied ? columns : *down;
    column_stride = is_copied ? 1 : *across;
  }

  Index copy_size() const { return is_copied ? rows * columns : 0; }

  const float* Read(const float* data, float* copy) const {
    if (!is_copied) return data;
    CopyStrided(shape, sizeof(float), data, strides, copy, shape.Strides());
    return copy;
  }

  Index rows, columns;
  Dims shape, strides;
  bool is_copied;
  Index row_stride, column_stride;
};

}  // namespace

void Contraction::Run(const Routines& routines, const float* left, const float* right,
                      float* out) const {
  const Index count = batch.sizes.Elements();
  const Index outputs = count * rows.sizes.Elements() * columns.sizes.Elements();
  if (outputs == 0 || depth.sizes.Elements() == 0) {
    std::fill_n(out, outputs, 0.0f);
    return;
  }
  const Matrix a(rows.sizes, rows.left, depth.sizes, depth.left, true);
  const Matrix b(depth.sizes, depth.right, columns.sizes, columns.right, false);
  const Matrix c(rows.sizes, rows.out, columns.sizes, columns.out, true);
  const bool packs =
      a.rows > routines.tile_rows || b.column_stride != 1 || b.columns % routines.lanes != 0;

  const auto multiply = [&](Index begin, Index end) {
    Panels panels(routines, b.rows, b.columns);
    const Product product(routines, panels);
    const Index packed_size = packs ? panels.packed_size() : 0;
    const Scratch scratch(packed_size + a.copy_size() + b.copy_size() + c.copy_size());
    float* const a_copy = scratch.data() + packed_size;
    float* const b_copy = a_copy + a.copy_size();
    float* const c_copy = b_copy + b.copy_size();
    const float* prepared = nullptr;
    for (Index item = begin; item < end; ++item) {
      const float* weights = right + OffsetAt(item, batch.sizes, batch.right);
      if (weights != prepared) {
        prepared = weights;
        const float* data = b.Read(weights, b_copy);
        if (packs) {
          panels.Pack({data, b.rows, b.columns, b.row_stride, b.column_stride}, nullptr,
                      scratch.data());
        } else {
          panels.UseInPlace(data, b.row_stride);
        }
      }
      const float* data = a.Read(left + OffsetAt(item, batch.sizes, batch.left), a_copy);
      float* result = out + OffsetAt(item, batch.sizes, batch.out);
      product.Run(LeftRows::OfMatrix(data, a.rows, a.row_stride), {}, c.is_copied ? c_copy : result,
                  c.row_stride);
      if (c.is_copied) {
        CopyStrided(c.shape, sizeof(float), c_copy, c.shape.Strides(), result, c.strides);
      }
    }
  };
  // Threads take whole products if there are enough for all, and otherwise share each one.
  const double work = static_cast<double>(outputs) * (b.rows + 8) / kProductsPerWork;
  const Index threads = ThreadsFor(work);
  if (count % threads == 0 || count >= kTasksPerThread * threads) {
    ParallelRanges(count, work / count, multiply);
  } else {
    multiply(0, count);
  }
}

}  // namespace cpu

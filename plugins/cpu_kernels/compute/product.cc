#include "compute/product.h"

#include "compute/parallel.h"

namespace cpu {
namespace {

// How many rows of a panel a tile multiplies before it stores its sums.
constexpr Index kSlabDepth = 384;
// A block of left rows takes up to this many floats of the second-level cache.
constexpr Index kBlockFloats = 50 << 10;
// Divisible by every tile height, so a full block has no partial tile.
constexpr Index kMaxBlockRows = 240;

void ListRows(const LeftRows& left, Index first, Index count, const float** rows) {
  Index x = first % left.width, y = first / left.width % left.height;
  Index image = first / left.width / left.height;
  for (Index i = 0; i < count; ++i) {
    rows[i] = left.data + image * left.image_stride + y * left.y_stride + x * left.x_stride;
    if (++x < left.width) continue;
    x = 0;
    if (++y < left.height) continue;
    y = 0;
    ++image;
  }
}

// Multiplies each row by its gate into `copies`, and points `rows` at the copies.
void GateRows(const Routines& routines, const LeftRows& left, Index first, Index count, Index depth,
              const float** rows, float* copies) {
  const ElementwiseFunction& multiply = FindFunction(routines, "Mul");
  for (Index i = 0; i < count; ++i, copies += depth) {
    multiply.apply(rows[i], left.gate + (first + i) / (left.height * left.width) * depth, copies,
                   depth);
    rows[i] = copies;
  }
}

}  // namespace

void MultiplyPanel(const Routines& routines, Tile tile, Index vectors, Index count,
                   const void* upcoming) {
  // Rows are spread evenly over the tiles, since a tile with few of them is slow.
  const int tiles = static_cast<int>(count + routines.tile_rows - 1) / routines.tile_rows;
  const int fewest = static_cast<int>(count) / tiles, with_more = static_cast<int>(count) % tiles;
  Index depth = 0;
  for (const Segment* part = tile.segments; part != tile.segments_end; ++part)
    depth += part->length;
  const Index row_bytes = vectors * routines.lanes * ElementSize(tile.format);
  tile.prefetch = reinterpret_cast<uintptr_t>(upcoming);
  tile.prefetch_step = CeilDiv(row_bytes, std::max(tiles, 4));
  for (int index = 0; index < tiles; ++index) {
    const int rows = fewest + (index < with_more);
    routines.multiply[tile.format][rows - 1][vectors - 1](tile);
    if (index + 1 == tiles) break;
    tile.rows += rows;
    tile.out += rows * tile.out_stride;
    if (tile.addend) tile.addend += rows * tile.addend_stride;
    tile.prefetch += tile.prefetch_step * depth;
  }
}

void ForEachPart(const Routines& routines, Index rows, Index columns, Index panels, double products,
                 const std::function<void(Interval rows, Interval panels)>& run_part) {
  const Index threads = ThreadsFor(products / kProductsPerWork);
  if (threads == 1) return run_part({0, rows}, {0, panels});
  const Index tiles = CeilDiv(rows, routines.tile_rows);

  // Each thread reads all of one matrix and a share of the other, which should be the larger.
  const bool panels_share_well = panels % threads == 0 || panels >= 8 * threads;
  const bool by_rows = tiles >= 2 * threads && (rows >= columns || !panels_share_well);
  Index row_parts = 1, panel_parts = 1;
  if (by_rows) {
    const Index per_thread = std::clamp<Index>(tiles / (16 * threads), 1, kTasksPerThread);
    row_parts = threads * per_thread;
  } else {
    const Index per_thread = std::clamp<Index>(panels / (4 * threads), 1, kTasksPerThread);
    panel_parts = std::min(panels, threads * per_thread);
    row_parts = std::min(tiles, CeilDiv(threads, panel_parts));
  }
  ParallelFor(row_parts * panel_parts, [&](Index task) {
    const Index row_part = task % row_parts, panel_part = task / row_parts;
    // Split many rows at tile boundaries. Split few rows evenly, to balance the threads.
    const auto first_row = [&](Index part) {
      return tiles < 64 ? PartStart(rows, row_parts, part)
                        : std::min(PartStart(tiles, row_parts, part) * routines.tile_rows, rows);
    };
    run_part({first_row(row_part), first_row(row_part + 1)},
             {PartStart(panels, panel_parts, panel_part),
              PartStart(panels, panel_parts, panel_part + 1)});
  });
}

Product::Product(const Routines& routines, const Panels& right,
                 const std::vector<Segment>& segments)
    : routines_(routines), right_(right) {
  const Index depth = std::max<Index>(right.depth(), 1);
  const Index slab_depth = RoundUp(CeilDiv(depth, CeilDiv(depth, kSlabDepth)), 4);
  slabs_.push_back({0, 0, 0, 0});
  for (Segment rest : segments) {
    while (rest.length > 0) {
      if (const Slab last = slabs_.back(); last.depth == slab_depth) {
        slabs_.push_back({last.end_segment, last.end_segment, last.first_row + last.depth, 0});
      }
      const Index length = std::min(rest.length, slab_depth - slabs_.back().depth);
      segments_.push_back({rest.offset, length});
      ++slabs_.back().end_segment;
      slabs_.back().depth += length;
      rest = {rest.offset + length, rest.length - length};
    }
  }
  block_rows_ = std::min(kBlockFloats / slab_depth, kMaxBlockRows);
}

void Product::Run(const LeftRows& left, const Epilogue& epilogue, float* out,
                  Index out_stride) const {
  const Index rows = left.count(), columns = right_.columns(), panels = right_.count();
  if (rows == 0 || columns == 0) return;
  // For a few rows, reading the weights takes longer than multiplying.
  const double products = std::max<double>(rows, 4) * columns * (right_.depth() + 8);
  const auto run_part = [&](Range some_rows, Range some_panels) {
    const Index corner = some_rows.begin * out_stride + right_.first_column(some_panels.begin);
    Epilogue of_part = epilogue;
    if (of_part.addend) of_part.addend += corner;
    RunPart(left, some_rows, some_panels, of_part, out + corner, out_stride);
  };
  ForEachPart(routines_, rows, columns, panels, products, std::cref(run_part));
}

void Product::RunPart(const LeftRows& left, Range rows, Range panels, const Epilogue& epilogue,
                      float* out, Index out_stride) const {
  const Index total = rows.end - rows.begin, depth = right_.depth();
  const Index columns = right_.first_column(panels.end) - right_.first_column(panels.begin);
  const Index block = RoundUp(CeilDiv(total, CeilDiv(total, block_rows_)), routines_.tile_rows);
  const Scratch gated(left.gate ? block * depth : 0);
  const float* pointers[kMaxBlockRows];
  for (Index done = 0; done < total; done += block) {
    const Index first = rows.begin + done, count = std::min(block, total - done);
    ListRows(left, first, count, pointers);
    if (left.gate) GateRows(routines_, left, first, count, depth, pointers, gated.data());
    Epilogue of_block = epilogue;
    if (of_block.addend) of_block.addend += done * out_stride;
    RunBlock(pointers, count, panels, of_block, out + done * out_stride, out_stride);
    epilogue.activation.Finish(out + done * out_stride, count, columns, out_stride);
  }
}

void Product::RunBlock(const float* const* rows, Index count, Range panels,
                       const Epilogue& epilogue, float* out, Index out_stride) const {
  const Index first_column = right_.first_column(panels.begin);
  Tile tile{};
  tile.rows = rows;
  tile.format = right_.format();
  tile.out_stride = tile.addend_stride = out_stride;
  const auto multiply = [&](const Slab& slab, Index panel, const void* upcoming) {
    const bool is_first = &slab == &slabs_.front(), is_last = &slab == &slabs_.back();
    const Index column = right_.first_column(panel);
    const float* addend = is_first ? epilogue.addend : out;
    tile.segments = segments_.data() + slab.first_segment;
    tile.segments_end = segments_.data() + slab.end_segment;
    tile.clamp = is_last ? epilogue.activation.clamp() : Clamp{};
    tile.panel = right_.at(panel, slab.first_row);
    tile.panel_stride = right_.stride(panel);
    tile.columns = right_.columns(panel);
    tile.scale = right_.scale(panel);
    tile.bias = is_first && epilogue.bias ? epilogue.bias + column : nullptr;
    tile.addend = addend ? addend + (column - first_column) : nullptr;
    tile.out = out + (column - first_column);
    if (count > kFewRows)
      return MultiplyPanel(routines_, tile, right_.vectors(panel), count, upcoming);
    routines_.multiply[tile.format][count - 1][right_.vectors(panel) - 1](tile);
  };
  if (count <= routines_.tile_rows && right_.is_packed()) {
    // One tile reads each weight once, and memory is fastest when it is read straight through.
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      for (const Slab& slab : slabs_)
        multiply(slab, panel, right_.at(panel, slab.first_row + slab.depth));
    }
    return;
  }
  for (const Slab& slab : slabs_) {
    for (Index panel = panels.begin; panel < panels.end; ++panel) {
      // Weights usually come from main memory, so each piece is fetched during the one before.
      const void* upcoming = right_.at(panels.end < right_.count() ? panels.end : 0, 0);
      if (panel + 1 < panels.end) {
        upcoming = right_.at(panel + 1, slab.first_row);
      } else if (&slab != &slabs_.back()) {
        upcoming = right_.at(panels.begin, slab.first_row + slab.depth);
      }
      multiply(slab, panel, upcoming);
    }
  }
}

}  // namespace cpu

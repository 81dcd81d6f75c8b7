#include "compute/direct.h"

#include "compute/parallel.h"

namespace cpu {
namespace {

// The pieces of one group's patch, joined where they touch.
std::vector<Segment> PatchSegments(const Images& images, Index depth) {
  std::vector<Segment> segments;
  for (Index y = 0; y < images.y.extent; ++y) {
    for (Index x = 0; x < images.x.extent; ++x) {
      const Index offset =
          y * images.y.dilation * images.row_size() + x * images.x.dilation * images.channels;
      if (!segments.empty() && segments.back().offset + segments.back().length == offset) {
        segments.back().length += depth;
      } else {
        segments.push_back({offset, depth});
      }
    }
  }
  return segments;
}

}  // namespace

DirectConvolution::DirectConvolution(const Routines& routines, const Filter& filter, Index groups)
    : routines_(routines) {
  const Index depth = filter.height * filter.width * filter.depth, columns = filter.count / groups;
  groups_.assign(groups, Panels(routines, depth, columns));
  const Index size = groups_[0].packed_size();
  packed_ = Floats(CheckedProduct(size, groups));
  for (Index group = 0; group < groups; ++group) {
    const Index first = group * columns;
    groups_[group].Pack({filter.data + first, depth, columns, filter.count, 1},
                        filter.scale ? filter.scale + first : nullptr,
                        packed_.data() + group * size);
  }
}

bool DirectConvolution::TakesGate(const Images& images) const {
  return groups_.size() == 1 && images.y.extent == 1 && images.x.extent == 1 && !IsPadded(images);
}

void DirectConvolution::Run(const Images& unpadded, const float* gate, const Epilogue& epilogue,
                            float* out) const {
  const Scratch copy(IsPadded(unpadded) ? PaddedSize(unpadded, 1) : 0);
  const Images images = IsPadded(unpadded) ? PadInto(unpadded, 1, copy.data()) : unpadded;
  const Index groups = groups_.size(), depth = images.channels / groups;
  const Index columns = groups_[0].columns();
  const std::vector<Segment> segments = PatchSegments(images, depth);
  const auto run_group = [&](Index group) {
    const LeftRows left{images.data + group * depth,
                        images.batch,
                        images.y.outputs,
                        images.x.outputs,
                        images.image_size(),
                        images.y.stride * images.row_size(),
                        images.x.stride * images.channels,
                        gate};
    Epilogue of_group = epilogue;
    if (of_group.bias) of_group.bias += group * columns;
    if (of_group.addend) of_group.addend += group * columns;
    Product(routines_, groups_[group], segments)
        .Run(left, of_group, out + group * columns, groups * columns);
  };
  if (groups >= kTasksPerThread * ThreadsFor(images.OutputShape(groups * columns).Elements())) {
    ParallelFor(groups, run_group);
  } else {
    for (Index group = 0; group < groups; ++group) run_group(group);
  }
}

}  // namespace cpu

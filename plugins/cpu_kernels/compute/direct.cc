#include "compute/direct.h"

#include "compute/parallel.h"

namespace cpu {
namespace {

// The pieces of one group's patch.
std::vector<Segment> PatchSegments(const Images& images, Index depth) {
  std::vector<Segment> segments;
  for (Index z = 0; z < images.z.extent; ++z) {
    for (Index y = 0; y < images.y.extent; ++y) {
      for (Index x = 0; x < images.x.extent; ++x) {
        const Spatial at{z * images.z.dilation, y * images.y.dilation, x * images.x.dilation};
        AppendSegment(segments, {images.Offset(at), depth});
      }
    }
  }
  return segments;
}

}  // namespace

void AppendSegment(std::vector<Segment>& segments, Segment segment) {
  if (!segments.empty() && segments.back().offset + segments.back().length == segment.offset) {
    segments.back().length += segment.length;
  } else {
    segments.push_back(segment);
  }
}

DirectConvolution::DirectConvolution(const Routines& routines, const Filter& filter, Index groups)
    : routines_(routines) {
  const Index depth = filter.extent.Volume() * filter.depth, columns = filter.count / groups;
  groups_.assign(groups, Panels(routines, depth, columns, filter.format));
  const Index size = groups_[0].packed_size();
  packed_ = Floats(CheckedProduct(size, groups));
  for (Index group = 0; group < groups; ++group) {
    const Index first = group * columns;
    const char* data =
        reinterpret_cast<const char*>(filter.data) + first * ElementSize(filter.format);
    groups_[group].Pack({data, depth, columns, filter.count, 1, filter.format},
                        filter.scale ? filter.scale + first : nullptr,
                        packed_.data() + group * size);
  }
}

bool DirectConvolution::TakesGate(const Images& images) const {
  return groups_.size() == 1 && images.rank == 4 && images.y.extent * images.x.extent == 1 &&
         !IsPadded(images);
}

void DirectConvolution::Run(const Images& unpadded, const float* gate, const Epilogue& epilogue,
                            float* out) const {
  const Scratch copy(IsPadded(unpadded) ? PaddedSize(unpadded, 1) : 0);
  const Images images = IsPadded(unpadded) ? PadInto(unpadded, 1, copy.data()) : unpadded;
  const Index groups = groups_.size(), depth = images.channels / groups;
  const Index columns = groups_[0].columns();
  const std::vector<Segment> segments = PatchSegments(images, depth);
  // A product's grid has only three axes, so in 3-D it takes one image at a time.
  const bool is_volume = images.rank == 5;
  const auto run_group = [&](Index group) {
    const Product product(routines_, groups_[group], segments);
    for (Index image = 0; image < (is_volume ? images.batch : 1); ++image) {
      const LeftRows left{images.data + image * images.image_size() + group * depth,
                          is_volume ? images.z.outputs : images.batch,
                          images.y.outputs,
                          images.x.outputs,
                          images.z.stride * images.slice_size(),
                          images.y.stride * images.row_size(),
                          images.x.stride * images.channels,
                          gate};
      const Index corner = (image * left.count() * groups + group) * columns;
      Epilogue of_group = epilogue;
      if (of_group.bias) of_group.bias += group * columns;
      if (of_group.addend) of_group.addend += corner;
      product.Run(left, of_group, out + corner, groups * columns);
    }
  };
  if (groups >= kTasksPerThread * ThreadsFor(images.OutputShape(groups * columns).Elements())) {
    ParallelFor(groups, run_group);
  } else {
    for (Index group = 0; group < groups; ++group) run_group(group);
  }
}

}  // namespace cpu

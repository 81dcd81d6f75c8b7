#include "compute/transposed.h"

#include <map>

#include "compute/parallel.h"
#include "compute/strided_copy.h"

namespace cpu {
namespace {

// A task multiplies this many rows into scratch memory, and then copies them to their places.
constexpr Index kRowsOfATask = 240;

// Calls `visit(z, y, x)` in row-major order.
template <typename Visit>
void ForEachPoint(Spatial counts, const Visit& visit) {
  for (Index z = 0; z < counts.z; ++z) {
    for (Index y = 0; y < counts.y; ++y) {
      for (Index x = 0; x < counts.x; ++x) visit(z, y, x);
    }
  }
}

template <typename Phases>
Spatial TapCounts(const std::array<Phases, 3>& phases) {
  const auto count = [&](int axis) { return static_cast<Index>(phases[axis].taps.size()); };
  return {count(0), count(1), count(2)};
}

}  // namespace

std::vector<TransposedConvolution::Phases> TransposedConvolution::PhasesOf(Index extent,
                                                                           Index stride,
                                                                           Index dilation,
                                                                           bool merges) {
  std::map<Index, Phases> by_phase;
  // The last tap comes first, so that the inputs are read in the order in which they lie.
  for (Index tap = extent - 1; tap >= 0; --tap) {
    Phases& phase = by_phase[tap * dilation % stride];
    phase.taps.push_back(tap);
    phase.lags.push_back(tap * dilation / stride);
  }
  std::vector<Phases> all;
  for (const auto& [number, phase] : by_phase) {
    if (merges && dilation == 1 && !all.empty() && all.back().lags == phase.lags) {
      ++all.back().count;
    } else {
      all.push_back({number, 1, phase.taps, phase.lags});
    }
  }
  return all;
}

TransposedConvolution::TransposedConvolution(const Routines& routines, const Filter& filter,
                                             const float* bias, Index groups, Spatial strides,
                                             Spatial dilations)
    : routines_(routines),
      input_depth_(filter.count / groups),
      output_depth_(filter.depth),
      groups_(groups),
      bias_(groups * output_depth_) {
  for (Index i = 0; i < bias_.size(); ++i) bias_.data()[i] = bias ? bias[i] : 0;
  // With few channels, one phase would leave most of a tile unused.
  const bool merges = output_depth_ < routines.lanes * routines.panel_vectors;
  const auto phases_along = [&](Index Spatial::* axis) {
    std::vector<Phases> all = PhasesOf(filter.extent.*axis, strides.*axis, dilations.*axis, merges);
    Index covered = 0;
    for (const Phases& phases : all) covered += phases.count;
    has_gaps_ |= covered < strides.*axis;
    return all;
  };
  const auto zs = phases_along(&Spatial::z), ys = phases_along(&Spatial::y);
  const auto xs = phases_along(&Spatial::x);
  for (const Phases& z : zs) {
    for (const Phases& y : ys) {
      for (const Phases& x : xs) {
        for (Index group = 0; group < groups; ++group) AddPart(filter, {z, y, x}, group);
      }
    }
  }
}

void TransposedConvolution::AddPart(const Filter& filter, const std::array<Phases, 3>& phases,
                                    Index group) {
  const Phases &z = phases[0], &y = phases[1], &x = phases[2];
  const Spatial taps = TapCounts(phases);
  const Index columns = z.count * y.count * x.count * output_depth_;
  const Floats weights(taps.Volume() * input_depth_ * columns), scale(columns);
  Floats bias(columns + kMaxLanes);
  std::fill_n(bias.data(), bias.size(), 0.0f);
  Index column = 0;
  ForEachPoint({z.count, y.count, x.count}, [&](Index phase_z, Index phase_y, Index phase_x) {
    float* to = weights.data() + column;
    ForEachPoint(taps, [&](Index i, Index j, Index k) {
      const Index line = (z.taps[i] + phase_z) * filter.extent.y + y.taps[j] + phase_y;
      const Index tap = line * filter.extent.x + x.taps[k] + phase_x;
      CopyFloats({input_depth_, output_depth_, 1, filter.count, columns, 1},
                 filter.data + tap * output_depth_ * filter.count + group * input_depth_, to);
      to += input_depth_ * columns;
    });
    for (Index channel = group * output_depth_; channel < (group + 1) * output_depth_; ++channel) {
      scale.data()[column] = filter.scale ? filter.scale[channel] : 1;
      bias.data()[column++] = bias_.data()[channel];
    }
  });
  const Filter of_part{weights.data(), taps, input_depth_, columns, scale.data()};
  parts_.push_back({phases, group, DirectConvolution(routines_, of_part, 1), std::move(bias)});
}

// One part's work in one call. Its rows are the points of a grid of steps, in each image.
class TransposedConvolution::Job {
 public:
  Job(const TransposedConvolution& convolution, const Part& part, const Images& forward,
      const Images& padded)
      : self_(convolution),
        part_(part),
        forward_(forward),
        padded_(padded),
        z_(StepsOf(forward.z, part.phases[0])),
        y_(StepsOf(forward.y, part.phases[1])),
        x_(StepsOf(forward.x, part.phases[2])),
        product_(convolution.routines_, part.weights.panels(), Segments()) {}

  Index rows() const { return forward_.batch * z_.count * y_.count * x_.count; }

  // Takes one share of the rows, and one of the panels.
  void Run(Index row_part, Index row_parts, Index panel_part, Index panel_parts,
           const Activation& activation, float* out) const {
    const Panels& panels = part_.weights.panels();
    if (panels.columns() > self_.output_depth_) panel_parts = 1;  // Merged phases stay together.
    if (panel_part >= panel_parts) return;
    const Product::Range some_panels{PartStart(panels.count(), panel_parts, panel_part),
                                     PartStart(panels.count(), panel_parts, panel_part + 1)};
    const Index column = panels.first_column(some_panels.begin);
    const Index columns = panels.first_column(some_panels.end) - column;
    // A product's grid has only three axes, so in 3-D it takes one image at a time.
    const Index at_once = forward_.rank == 5 ? rows() / forward_.batch : rows();
    const Index end = PartStart(rows(), row_parts, row_part + 1);
    for (Index row = PartStart(rows(), row_parts, row_part); row < end && columns > 0;) {
      const Index first = row % at_once, count = std::min(end - row, at_once - first);
      const Scratch results(count * columns);
      product_.RunPart(Left(row / at_once), {first, first + count}, some_panels,
                       {part_.bias.data(), nullptr, activation}, results.data(), columns);
      Scatter(results.data(), row, count, std::min(columns, self_.output_depth_),
              out + part_.group * self_.output_depth_ + column);
      row += count;
    }
  }

 private:
  // The steps at which some of the phases fall inside the output.
  struct Steps {
    Index first, count;
  };

  static Steps StepsOf(const Axis& axis, const Phases& phases) {
    const auto from = [&](Index start) { return CeilDiv(std::max<Index>(start, 0), axis.stride); };
    const Index first = from(axis.before - (phases.first + phases.count - 1));
    return {first, from(axis.before + axis.size - phases.first) - first};
  }

  std::vector<Segment> Segments() const {
    const Phases &z = part_.phases[0], &y = part_.phases[1], &x = part_.phases[2];
    std::vector<Segment> segments;
    ForEachPoint(TapCounts(part_.phases), [&](Index i, Index j, Index k) {
      const Index offset =
          padded_.Offset({padded_.z.extent - 1 - z.lags[i], padded_.y.extent - 1 - y.lags[j],
                          padded_.x.extent - 1 - x.lags[k]});
      AppendSegment(segments, {offset, self_.input_depth_});
    });
    return segments;
  }

  LeftRows Left(Index image) const {
    const float* corner = padded_.data + image * padded_.image_size() +
                          padded_.Offset({z_.first, y_.first, x_.first});
    return {corner + part_.group * self_.input_depth_,
            forward_.rank == 5 ? z_.count : forward_.batch,
            y_.count,
            x_.count,
            padded_.slice_size(),
            padded_.row_size(),
            padded_.channels};
  }

  // Copies `channels` of each phase of some rows to the output.
  void Scatter(const float* results, Index first, Index count, Index channels, float* out) const {
    const Phases &z = part_.phases[0], &y = part_.phases[1], &x = part_.phases[2];
    const Index columns = z.count * y.count * x.count * channels;
    const auto position = [](const Axis& axis, Index step, Index phase) {
      return step * axis.stride + phase - axis.before;
    };
    for (Index row = first; row < first + count;) {
      const Index line = row / x_.count, slice = line / y_.count, start = row % x_.count;
      const Index length = std::min(x_.count - start, first + count - row);
      const float* from = results + (row - first) * columns;
      float* image = out + slice / z_.count * forward_.image_size();
      ForEachPoint({z.count, y.count, x.count}, [&](Index i, Index j, Index k) {
        const Index at_z = position(forward_.z, z_.first + slice % z_.count, z.first + i);
        const Index at_y = position(forward_.y, y_.first + line % y_.count, y.first + j);
        const Index at_x = position(forward_.x, x_.first + start, x.first + k);
        const Index stride = forward_.x.stride, skipped = at_x < 0;
        const Index pixels = std::min(length, CeilDiv(forward_.x.size - at_x, stride)) - skipped;
        if (0 <= at_z && at_z < forward_.z.size && 0 <= at_y && at_y < forward_.y.size &&
            pixels > 0) {
          CopyFloats({pixels, channels, columns, 1, stride * forward_.channels, 1},
                     from + skipped * columns,
                     image + forward_.Offset({at_z, at_y, at_x + skipped * stride}));
        }
        from += channels;
      });
      row += length;
    }
  }

  const TransposedConvolution& self_;
  const Part& part_;
  const Images &forward_, &padded_;
  const Steps z_, y_, x_;
  const Product product_;
};

void TransposedConvolution::Run(const Images& forward, const Activation& activation,
                                float* out) const {
  if (has_gaps_) {
    std::copy_n(bias_.data(), forward.channels, out);
    activation.Apply(out, forward.channels);
    const Index pixels = forward.batch * forward.image_size() / forward.channels;
    CopyStrided({pixels - 1, forward.channels}, sizeof(float), out, {0, 1}, out + forward.channels,
                {forward.channels, 1});
  }
  // The window that each step has over the input.
  const auto reversed = [](const Axis& axis) {
    const Index lag = (axis.extent - 1) * axis.dilation / axis.stride;
    return Axis{axis.outputs, lag + 1, 1, 1, lag, CeilDiv(axis.before + axis.size, axis.stride)};
  };
  const Images input{forward.data,        forward.batch,       groups_ * input_depth_,
                     reversed(forward.z), reversed(forward.y), reversed(forward.x),
                     forward.rank};
  const Scratch copy(IsPadded(input) ? PaddedSize(input, 1) : 0);
  const Images padded = IsPadded(input) ? PadInto(input, 1, copy.data()) : input;

  std::vector<Job> jobs;
  Index most_rows = 0;
  double products = 0;
  for (const Part& part : parts_) {
    const Index rows = jobs.emplace_back(*this, part, forward, padded).rows();
    most_rows = std::max(most_rows, rows);
    products += static_cast<double>(rows) * part.weights.panels().packed_size();
  }
  if (most_rows == 0) return;
  const Index parts = jobs.size(), row_parts = CeilDiv(most_rows, kRowsOfATask);
  const Index threads = ThreadsFor(products / kProductsPerWork);
  const Index panel_parts = CeilDiv(threads > 1 ? kTasksPerThread * threads : 1, parts * row_parts);
  const Index tasks = row_parts * panel_parts * parts;
  ParallelRanges(tasks, products / kProductsPerWork / tasks, [&](Index begin, Index end) {
    for (Index task = begin; task < end; ++task) {
      jobs[task % parts].Run(task / parts / panel_parts, row_parts, task / parts % panel_parts,
                             panel_parts, activation, out);
    }
  });
}

}  // namespace cpu

// Non-max suppression. Candidates come off a heap, so that only those which are tried get sorted.
#include <cmath>
#include <tuple>

#include "compute/parallel.h"
#include "ops/image/image.h"
#include "ops/image/ranking.h"

namespace cpu {
namespace {

class Box {
 public:
  // A box with a NaN stays empty, and overlaps nothing.
  explicit Box(const float* corners) {
    if (std::any_of(corners, corners + 4, [](float x) { return x != x; })) return;
    std::tie(top_, bottom_) = std::minmax(corners[0], corners[2]);
    std::tie(left_, right_) = std::minmax(corners[1], corners[3]);
    area_ = (bottom_ - top_) * (right_ - left_);
  }

  // The intersection over the union.
  float Overlap(const Box& other) const {
    const float height = std::min(bottom_, other.bottom_) - std::max(top_, other.top_);
    const float width = std::min(right_, other.right_) - std::max(left_, other.left_);
    const float shared = std::max(height, 0.0f) * std::max(width, 0.0f);
    return shared > 0 ? shared / (area_ + other.area_ - shared) : 0;
  }

  bool OverlapsAny(const std::vector<Box>& others, float threshold) const {
    return std::any_of(others.rbegin(), others.rend(),
                       [&](const Box& other) { return Overlap(other) > threshold; });
  }

 private:
  float top_ = 0, left_ = 0, bottom_ = 0, right_ = 0, area_ = 0;
};

// The scores above a floor in a matrix of boxes by classes. Ties go by class, and then by box.
class Candidates {
 public:
  Candidates(const float* scores, Index boxes, Index classes, float floor) {
    Require(boxes * classes <= kMaxRanked, "there are too many scores");
    for (Index box = 0; box < boxes && classes > 1; ++box) {
      const float* row = scores + box * classes;
      ForEachAbove(row, 0, classes, floor,
                   [&](Index label) { heap_.push_back(RankOf(row[label], label * boxes + box)); });
    }
    if (classes == 1) {
      ForEachAbove(scores, 0, boxes, floor,
                   [&](Index box) { heap_.push_back(RankOf(scores[box], box)); });
    }
    std::make_heap(heap_.begin(), heap_.end());
  }

  bool empty() const { return heap_.empty(); }

  // Gives class * boxes + box.
  Index TakeBest() {
    std::pop_heap(heap_.begin(), heap_.end());
    const Rank best = heap_.back();
    heap_.pop_back();
    return PositionOf(best);
  }

  void PutBack(float score, Index position) {
    heap_.push_back(RankOf(score, position));
    std::push_heap(heap_.begin(), heap_.end());
  }

 private:
  std::vector<Rank> heap_;
};

float ScalarInput(const Context& context, int index, const char* name) {
  const Tensor tensor = context.Input(index);
  Require(tensor.rank() == 0, name, " must be a scalar, not of shape ", tensor.shape());
  return WithRealType(tensor.dtype(), [&](auto zero) {
    return static_cast<float>(ValueOf(*tensor.data<decltype(zero)>()));
  });
}

Index LimitInput(const Context& context, int index, const char* name, Index lowest) {
  const Tensor tensor = context.Input(index);
  Require(tensor.rank() == 0, name, " must be a scalar, not of shape ", tensor.shape());
  Require(tensor.IntAt(0) >= lowest, name, " must be at least ", lowest, ", not ", tensor.IntAt(0));
  return tensor.IntAt(0);
}

float CheckedOverlap(float threshold) {
  Require(0 <= threshold && threshold <= 1, "iou_threshold must be in [0, 1]");
  return threshold;
}

// Each version adds an input, an attribute or an output to the one before.
class NonMaxSuppression : public Kernel {
 public:
  explicit NonMaxSuppression(const Node& node)
      : pads_(node.Has("pad_to_max_output_size") && node.Bool("pad_to_max_output_size")) {}

  void Compute(const Context& context) const override {
    const Tensor corners = context.Input(0), given = context.Input(1);
    const Index count = given.size();
    Require(given.rank() == 1, "scores must be a vector, not of shape ", given.shape());
    Require(corners.shape() == Dims{count, 4}, "boxes must have shape ", Dims{count, 4}, ", not ",
            corners.shape());
    const Index limit = LimitInput(context, 2, "max_output_size", 0);
    const float threshold = CheckedOverlap(ScalarInput(context, 3, "iou_threshold"));
    const int inputs = context.inputs();
    const float floor = inputs > 4 ? ScalarInput(context, 4, "score_threshold") : -kInfinity;
    const float sigma = inputs > 5 ? ScalarInput(context, 5, "soft_nms_sigma") : 0;
    Require(sigma >= 0, "soft_nms_sigma cannot be negative");

    std::vector<float> scores(given.floats(), given.floats() + count);
    // Soft-NMS lowers a score once for each kept box. This is how many each has been compared with.
    std::vector<size_t> seen(sigma > 0 ? count : 0);
    std::vector<Box> kept;
    std::vector<int32_t> indices;
    Candidates candidates(scores.data(), count, 1, floor);
    while (static_cast<Index>(kept.size()) < limit && !candidates.empty()) {
      const Index index = candidates.TakeBest();
      const Box box(corners.floats() + 4 * index);
      if (sigma > 0) {
        const float before = scores[index];
        for (size_t i = kept.size(); i > seen[index]; --i) {
          const float overlap = box.Overlap(kept[i - 1]);
          if (overlap != 0) scores[index] *= std::exp(-0.5f / sigma * overlap * overlap);
        }
        seen[index] = kept.size();
        if (scores[index] != before) {
          if (scores[index] > floor) candidates.PutBack(scores[index], index);
          continue;
        }
      } else if (box.OverlapsAny(kept, threshold)) {
        continue;
      }
      kept.push_back(box);
      indices.push_back(index);
    }

    const Index found = indices.size(), size = pads_ ? limit : found;
    int32_t* out = context.Output({size}).data<int32_t>();
    std::fill(std::copy(indices.begin(), indices.end(), out), out + size, 0);
    if (context.outputs() == 3) {
      float* kept_scores = context.Output({size}, 1).floats();
      for (Index i = 0; i < size; ++i) kept_scores[i] = i < found ? scores[indices[i]] : 0;
    }
    if (context.outputs() > 1) *context.Output({}, context.outputs() - 1).data<int32_t>() = found;
  }

 private:
  bool pads_;
};

// All classes of an image share one heap, so the search ends as soon as the output is full.
class CombinedNonMaxSuppression : public Kernel {
 public:
  explicit CombinedNonMaxSuppression(const Node& node)
      : pads_per_class_(node.Bool("pad_per_class")), clips_(node.Bool("clip_boxes")) {}

  void Compute(const Context& context) const override {
    const Tensor corners = context.Input(0), scores = context.Input(1);
    Require(scores.rank() == 3, "scores must have rank 3, not ", scores.shape());
    const Index batch = scores.shape()[0], count = scores.shape()[1], classes = scores.shape()[2];
    const Index variants = corners.shape() == Dims{batch, count, 1, 4} ? 1 : classes;
    Require(corners.shape() == Dims{batch, count, variants, 4}, "boxes must have shape ",
            Dims{batch, count, variants, 4}, ", not ", corners.shape());
    const Index per_class = LimitInput(context, 2, "max_output_size_per_class", 1);
    Index total = LimitInput(context, 3, "max_total_size", 1);
    if (pads_per_class_) total = std::min(total, CheckedProduct(per_class, classes));
    const float threshold = CheckedOverlap(ScalarInput(context, 4, "iou_threshold"));
    const float floor = ScalarInput(context, 5, "score_threshold");

    const auto zeros = [&](const Dims& shape, int index) {
      const Tensor out = context.Output(shape, index);
      std::fill_n(out.floats(), out.size(), 0.0f);
      return out.floats();
    };
    float* const best_boxes = zeros({batch, total, 4}, 0);
    float* const best_scores = zeros({batch, total}, 1);
    float* const best_classes = zeros({batch, total}, 2);
    int32_t* const counts = context.Output({batch}, 3).data<int32_t>();
    ParallelRanges(batch, count * classes, [&](Index begin, Index end) {
      for (Index image = begin; image < end; ++image) {
        const float* of_image = scores.floats() + image * count * classes;
        Candidates candidates(of_image, count, classes, floor);
        std::vector<std::vector<Box>> kept(candidates.empty() ? 0 : classes);
        Index place = image * total;
        while (place < (image + 1) * total && !candidates.empty()) {
          const Index position = candidates.TakeBest();
          const Index label = position / count, row = position % count;
          if (static_cast<Index>(kept[label].size()) == per_class) continue;
          const float* from =
              corners.floats() + ((image * count + row) * variants + label % variants) * 4;
          if (Box(from).OverlapsAny(kept[label], threshold)) continue;
          kept[label].emplace_back(from);
          for (int i = 0; i < 4; ++i) {
            best_boxes[4 * place + i] = clips_ ? std::clamp(from[i], 0.0f, 1.0f) : from[i];
          }
          best_scores[place] = of_image[row * classes + label];
          best_classes[place++] = label;
        }
        counts[image] = place - image * total;
      }
    });
  }

 private:
  bool pads_per_class_, clips_;
};

}  // namespace

void RegisterNms() {
  REGISTER_KERNEL("NonMaxSuppressionV2", NonMaxSuppression, Types::kFloat);
  REGISTER_KERNEL("NonMaxSuppressionV3", NonMaxSuppression, Types::kFloat);
  REGISTER_KERNEL("NonMaxSuppressionV4", NonMaxSuppression, Types::kFloat);
  REGISTER_KERNEL("NonMaxSuppressionV5", NonMaxSuppression, Types::kFloat);
  REGISTER_KERNEL("CombinedNonMaxSuppression", CombinedNonMaxSuppression, Types::kNone);
}

}  // namespace cpu

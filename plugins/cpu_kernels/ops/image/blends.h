// Resizing along one axis: each output is a weighted sum of a few inputs. Positions are float32 as
// in TensorFlow, since their rounding decides which pixel is read.
#ifndef CPU_KERNELS_OPS_IMAGE_BLENDS_H_
#define CPU_KERNELS_OPS_IMAGE_BLENDS_H_

#include <string_view>
#include <vector>

#include "compute/dims.h"

namespace cpu {

struct Blend {
  // Adds the next term. A position outside the input stands for the nearest pixel.
  void Add(float position, float weight);
  // Scales the last output's weights to a sum of 1.
  void Normalize();

  Index inputs, terms;
  // Both are [outputs, terms].
  std::vector<Index> indices = {};
  std::vector<float> weights = {};
};

struct Sampling {
  Index inputs, outputs;
  bool aligns_corners, has_half_pixel_centers;
};

Blend NearestBlend(const Sampling& sampling);
// Its two terms are for a + (b - a) * weight, with the second weight.
Blend LinearBlend(const Sampling& sampling);
void AddLinearTerms(Blend& blend, float position);
Blend CubicBlend(const Sampling& sampling);
Blend AreaBlend(const Sampling& sampling);

// What ScaleAndTranslate calls a kernel.
struct ResamplingFilter {
  // Declines the node if no filter has that name.
  static const ResamplingFilter& Named(std::string_view name);

  Blend BlendFor(Index inputs, Index outputs, float scale, float translation, bool antialias) const;

  const char* name;
  float radius;
  float (*weight)(float distance);
};

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_IMAGE_BLENDS_H_

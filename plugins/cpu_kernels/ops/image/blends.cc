#include "ops/image/blends.h"

#include <cmath>
#include <numeric>

namespace cpu {
namespace {

// TensorFlow looks bicubic weights up in a table, so positions are rounded to this many steps.
constexpr float kCubicSteps = 1024;
// More terms along one axis than this would take gigabytes.
constexpr Index kMaxBlendTerms = Index{1} << 28;

Blend EmptyBlend(Index inputs, Index outputs, Index terms) {
  if (CheckedProduct(outputs, terms) > kMaxBlendTerms) {
    Fail(TF_RESOURCE_EXHAUSTED, "cannot resize ", inputs, " pixels to ", outputs);
  }
  Blend blend{inputs, terms};
  blend.indices.reserve(outputs * terms);
  blend.weights.reserve(outputs * terms);
  return blend;
}

float StepOf(const Sampling& sampling) {
  const Index shorter = sampling.aligns_corners && sampling.outputs > 1;
  return static_cast<float>(sampling.inputs - shorter) / (sampling.outputs - shorter);
}

float SamplePosition(const Sampling& sampling, Index output) {
  const float half = sampling.has_half_pixel_centers ? 0.5f : 0;
  return (output + half) * StepOf(sampling) - half;
}

float CubicWeight(float distance, float a) {
  if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a : 0;
}

template <int kRadius>
float Lanczos(float x) {
  constexpr float kPi = 3.14159265358979f;
  if (x > kRadius) return 0;
  return x <= 1e-3f
             ? 1
             : kRadius * std::sin(kPi * x) * std::sin(kPi * x / kRadius) / (kPi * kPi * x * x);
}

float Mitchell(float x) {
  if (x < 1) return (7.0f / 6 * x - 2) * x * x + 8.0f / 9;
  return x < 2 ? ((-7.0f / 18 * x + 2) * x - 10.0f / 3) * x + 16.0f / 9 : 0;
}

constexpr ResamplingFilter kResamplingFilters[] = {
    {"lanczos1", 1, Lanczos<1>},
    {"lanczos3", 3, Lanczos<3>},
    {"lanczos5", 5, Lanczos<5>},
    {"gaussian", 1.5f, [](float x) { return x < 1.5f ? std::exp(-2 * x * x) : 0; }},
    {"box", 1, [](float x) { return x < 0.5f    ? 1
                                    : x == 0.5f ? 0.5f
                                                : 0; }},
    {"triangle", 1, [](float x) { return std::max(1 - x, 0.0f); }},
    {"keyscubic", 2, [](float x) { return CubicWeight(x, -0.5f); }},
    {"mitchellcubic", 2, Mitchell},
};

}  // namespace

void Blend::Add(float position, float weight) {
  const Index index = position > 0 ? std::min<double>(position, inputs - 1) : 0;
  indices.push_back(index);
  weights.push_back(weight);
}

void Blend::Normalize() {
  const auto first = weights.end() - terms;
  const float total = std::accumulate(first, weights.end(), 0.0f);
  const bool vanishes = !(std::abs(total) >= 1000 * std::numeric_limits<float>::min());
  std::for_each(first, weights.end(),
                [&](float& weight) { weight = vanishes ? 0 : weight / total; });
}

Blend NearestBlend(const Sampling& sampling) {
  Blend blend = EmptyBlend(sampling.inputs, sampling.outputs, 1);
  for (Index output = 0; output < sampling.outputs; ++output) {
    const float position =
        (output + (sampling.has_half_pixel_centers ? 0.5f : 0)) * StepOf(sampling);
    blend.Add(sampling.aligns_corners ? std::round(position) : position, 1);
  }
  return blend;
}

void AddLinearTerms(Blend& blend, float position) {
  const float lower = std::floor(position);
  blend.Add(lower, 1 - (position - lower));
  blend.Add(std::ceil(position), position - lower);
}

Blend LinearBlend(const Sampling& sampling) {
  Blend blend = EmptyBlend(sampling.inputs, sampling.outputs, 2);
  for (Index output = 0; output < sampling.outputs; ++output) {
    AddLinearTerms(blend, SamplePosition(sampling, output));
  }
  return blend;
}

Blend CubicBlend(const Sampling& sampling) {
  Blend blend = EmptyBlend(sampling.inputs, sampling.outputs, 4);
  for (Index output = 0; output < sampling.outputs; ++output) {
    const float position = SamplePosition(sampling, output), lower = std::floor(position);
    const float fraction = std::rint((position - lower) * kCubicSteps) / kCubicSteps;
    for (float offset : {-1, 0, 1, 2}) {
      const float pixel = lower + offset, distance = std::abs(fraction - offset);
      const bool inside = 0 <= pixel && pixel < sampling.inputs;
      blend.Add(pixel, sampling.has_half_pixel_centers ? inside * CubicWeight(distance, -0.5f)
                                                       : CubicWeight(distance, -0.75f));
    }
    if (sampling.has_half_pixel_centers) blend.Normalize();
  }
  return blend;
}

Blend AreaBlend(const Sampling& sampling) {
  const float step = StepOf(sampling);
  if (step == 0) return NearestBlend(sampling);
  Blend blend = EmptyBlend(sampling.inputs, sampling.outputs, std::ceil(step) + 1);
  for (Index output = 0; output < sampling.outputs; ++output) {
    const float start = output * step, end = (output + 1) * step;
    for (Index term = 0; term < blend.terms; ++term) {
      const float pixel = std::floor(start) + term;
      const float covered = std::max(std::min(pixel + 1, end) - std::max(pixel, start), 0.0f);
      blend.Add(std::min(pixel, std::ceil(end) - 1), covered / step);
    }
  }
  return blend;
}

const ResamplingFilter& ResamplingFilter::Named(std::string_view name) {
  for (const ResamplingFilter& filter : kResamplingFilters) {
    if (name == filter.name) return filter;
  }
  Fail(TF_UNIMPLEMENTED, "there is no filter named ", name);
}

Blend ResamplingFilter::BlendFor(Index inputs, Index outputs, float scale, float translation,
                                 bool antialias) const {
  const float step = 1 / scale, spread = antialias ? std::max(step, 1.0f) : 1;
  const float reach = radius * spread, end = inputs - 1;
  Blend blend = EmptyBlend(inputs, outputs, std::min<double>(2 * std::ceil(reach) + 1, inputs));
  for (Index output = 0; output < outputs; ++output) {
    const float centre = (output + 0.5f) * step - step * translation;
    const float first = std::clamp(std::ceil(centre - reach - 0.5f), 0.0f, end);
    const float last = std::clamp(std::floor(centre + reach - 0.5f), 0.0f, end);
    for (Index term = 0; term < blend.terms; ++term) {
      const float pixel = first + term;
      const bool counts = pixel <= last && 0 <= centre && centre <= inputs;
      blend.Add(std::min(pixel, last),
                counts ? weight(std::abs((pixel + 0.5f - centre) * (1 / spread))) : 0);
    }
    blend.Normalize();
  }
  return blend;
}

}  // namespace cpu

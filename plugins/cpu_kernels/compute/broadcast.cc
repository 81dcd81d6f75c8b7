#include "compute/broadcast.h"

namespace cpu {

BroadcastWalk::BroadcastWalk(const Dims& shape, std::initializer_list<const Dims*> operands)
    : size_(shape.Elements()), operands_(operands.size()) {
  const auto is_whole_or_scalar = [&](const Dims* own) { return own->empty() || *own == shape; };
  Dims* strides = strides_;
  if (std::all_of(operands.begin(), operands.end(), is_whole_or_scalar)) {
    shape_.push_back(size_);
    for (const Dims* own : operands) strides++->push_back(!own->empty());
    return;
  }
  shape_ = shape;
  for (const Dims* own : operands) *strides++ = BroadcastStrides(*own, shape.size());
  for (; strides != std::end(strides_); ++strides) *strides = Dims::Filled(shape.size(), 0);
  Coalesce(shape_, {&strides_[0], &strides_[1], &strides_[2]});
}

Span BroadcastWalk::SpanAt(Index start, Index end) const {
  Span span{start, 0, {}, {}};
  for (int i = 0; i < operands_; ++i) span.advances[i] = strides_[i].back() != 0;
  Index column = 0;
  for (Index axis = shape_.size() - 1, rest = start; rest > 0; rest /= shape_[axis--]) {
    const Index coordinate = rest % shape_[axis];
    if (axis == shape_.size() - 1) column = coordinate;
    for (int i = 0; i < operands_; ++i) span.offsets[i] += coordinate * strides_[i][axis];
  }
  span.length = std::min(shape_.back() - column, end - start);
  return span;
}

}  // namespace cpu

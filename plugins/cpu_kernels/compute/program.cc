#include "compute/program.h"

#include <cstring>

#include "compute/parallel.h"

namespace cpu {
namespace {

constexpr Index kBlock = 384;

}  // namespace

const ElementwiseFunction& FindFunction(const Routines& routines, std::string_view name) {
  for (const ElementwiseFunction* function = routines.functions; function != routines.functions_end;
       ++function) {
    if (name == function->name) return *function;
  }
  Fail(TF_UNIMPLEMENTED, "there is no elementwise step named ", name);
}

// Reads an input as if it had the output's shape.
class Program::Reader {
 public:
  void Open(const Operand& input, const Dims& shape) {
    data_ = input.data;
    shape_ = shape;
    strides_ = BroadcastStrides(input.shape, shape.size());
    Dims dense = shape.Strides();
    Coalesce(shape_, {&strides_, &dense});
  }

  // After how many elements the values repeat, if the input is a scalar or a vector. Otherwise 0.
  Index period() const {
    if (strides_[0] != 0 || shape_.size() > 2) return 0;
    return shape_.size() == 1 ? 1 : shape_[1];
  }

  // Uses `buffer` unless the values already lie together.
  const float* Read(Index position, Index count, float* buffer) const {
    const Index run = shape_.back();
    const bool is_dense = strides_.back() == 1;
    for (Index done = 0, into_run = position % run; done < count; into_run = 0) {
      const float* from = data_ + OffsetAt(position + done, shape_, strides_);
      const Index length = std::min(run - into_run, count - done);
      if (is_dense && length == count) return from;
      if (is_dense) {
        std::memcpy(buffer + done, from, length * sizeof(float));
      } else {
        std::fill_n(buffer + done, length, *from);
      }
      done += length;
    }
    return buffer;
  }

 private:
  const float* data_;
  Dims shape_, strides_;
};

Program::Program(Index inputs, std::vector<float> constants)
    : inputs_(inputs), constants_(std::move(constants)) {
  DeclineUnless(1 <= inputs && inputs <= kMaxInputs, "chains of up to 8 inputs");
}

void Program::AddStep(const ElementwiseFunction& function, Index x, Index y) {
  const Index first_result = inputs_ + constants_.size();
  const Index known = first_result + instructions_.size();
  DeclineUnless(known < kMaxValues, "chains of up to 48 values");
  if (function.operands == ElementwiseFunction::kOne) y = x;
  Require(0 <= x && x < known && 0 <= y && y < known, function.name, " reads a value out of range");
  Require(
      function.operands != ElementwiseFunction::kOneAndScalar || (inputs_ <= y && y < first_result),
      "the second operand of ", function.name, " must be a constant");
  instructions_.push_back({&function, x, y});
}

void Program::Run(const Operand* inputs, const Dims& shape, float* out) const {
  const Index count = shape.Elements();
  if (count == 0) return;
  // If a block holds whole repeats of a vector, every block sees the same values of it.
  Reader readers[kMaxInputs];
  Index period = 1;
  for (Index i = 0; i < inputs_; ++i) {
    readers[i].Open(inputs[i], shape);
    if (readers[i].period() <= kBlock) period = std::max(period, readers[i].period());
  }
  const Index block = kBlock / period * period;
  const double work = block * (inputs_ + instructions_.size()) / 2.0;
  ParallelRanges(CeilDiv(count, block), work, [&](Index begin, Index end) {
    RunRange(readers, block, begin * block, std::min(end * block, count), out);
  });
}

void Program::RunRange(const Reader* readers, Index block, Index begin, Index end,
                       float* out) const {
  alignas(64) float buffers[kMaxValues][kBlock];
  const float* values[kMaxValues];
  Index first_result = inputs_;
  for (float constant : constants_) {
    std::fill_n(buffers[first_result], std::min(block, end - begin), constant);
    values[first_result] = buffers[first_result];
    ++first_result;
  }
  bool repeats[kMaxInputs] = {};
  for (Index position = begin; position < end; position += block) {
    const Index count = std::min(block, end - position);
    for (Index i = 0; i < inputs_; ++i) {
      if (repeats[i]) continue;
      values[i] = readers[i].Read(position, count, buffers[i]);
      repeats[i] = readers[i].period() > 0 && block % readers[i].period() == 0;
    }
    Index next = first_result;
    for (const Instruction& instruction : instructions_) {
      float* result = &instruction == &instructions_.back() ? out + position : buffers[next];
      instruction.function->apply(values[instruction.x], values[instruction.y], result, count);
      values[next++] = result;
    }
  }
}

Activation::Activation(const Routines& routines, std::string_view name, float alpha)
    : alpha_(alpha) {
  if (name == "Identity") return;
  function_ = &FindFunction(routines, name);
  Require(function_->operands != ElementwiseFunction::kTwo, name, " is not an activation");
  if (name == "Relu") {
    clamp_ = {0, kInfinity};
  } else if (name == "Relu6") {
    clamp_ = {0, 6};
  } else {
    is_clamp_ = false;
  }
}

void Activation::Finish(float* data, Index rows, Index columns, Index stride) const {
  if (is_clamp_) return;
  if (columns == stride) return Apply(data, rows * columns);
  for (Index row = 0; row < rows; ++row) Apply(data + row * stride, columns);
}

void Activation::Apply(float* data, Index count) const {
  if (function_) function_->apply(data, &alpha_, data, count);
}

}  // namespace cpu

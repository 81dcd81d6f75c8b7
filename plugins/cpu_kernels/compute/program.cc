#include "compute/program.h"

#include <cstring>

#include "compute/parallel.h"

namespace cpu {
namespace {

constexpr Index kBlock = 512;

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
    Index inner = 1;
    for (int axis = shape_.size() - 1; axis >= 0 && inner <= kBlock; inner *= shape_[axis--]) {
      if (strides_[axis] != 0) continue;
      period_ = inner;
      stretch_ = inner * shape_[axis];
    }
  }

  // After how many elements the values repeat, as a bias does for each pixel. 0 if not in a block.
  Index period() const { return period_; }

  // The repeats that are under way at this position go on until there.
  Index EndOfRepeats(Index position) const { return (position / stretch_ + 1) * stretch_; }

  // Uses `buffer` unless the values already lie together.
  const float* Read(Index position, Index count, float* buffer) const {
    const int last = shape_.size() - 1;
    const Index run = shape_[last];
    const bool is_dense = strides_[last] == 1;
    const float* from = data_ + OffsetAt(position, shape_, strides_);
    Index into_run = position % run;
    if (is_dense && into_run + count <= run) return from;
    // Runs may be short, so the next one is found without dividing wherever that is possible.
    Index runs_left = last > 0 ? shape_[last - 1] - position / run % shape_[last - 1] : 1;
    for (Index done = 0;; into_run = 0) {
      const Index length = std::min(run - into_run, count - done);
      if (is_dense) {
        std::memcpy(buffer + done, from, length * sizeof(float));
      } else {
        std::fill_n(buffer + done, length, *from);
      }
      if ((done += length) == count) return buffer;
      if (--runs_left > 0) {
        from += strides_[last - 1] - into_run * is_dense;
      } else {
        from = data_ + OffsetAt(position + done, shape_, strides_);
        runs_left = shape_[last - 1];
      }
    }
  }

 private:
  const float* data_;
  Dims shape_, strides_;
  Index period_ = 0, stretch_ = 0;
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
    period = std::max(period, readers[i].period());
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
  // Up to where the values that were read last still hold.
  Index valid_until[kMaxInputs] = {};
  for (Index position = begin; position < end; position += block) {
    const Index count = std::min(block, end - position);
    for (Index i = 0; i < inputs_; ++i) {
      if (position + count <= valid_until[i]) continue;
      values[i] = readers[i].Read(position, count, buffers[i]);
      if (const Index period = readers[i].period(); period > 0 && block % period == 0) {
        valid_until[i] = readers[i].EndOfRepeats(position);
      }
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

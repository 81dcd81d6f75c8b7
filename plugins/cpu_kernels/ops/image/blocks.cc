// Mirrored padding, and the ops that move blocks between space, depth and the batch.
#include <cstring>

#include "compute/parallel.h"
#include "compute/strided_copy.h"
#include "ops/image/image.h"

namespace cpu {
namespace {

struct Margins {
  Margins(const Tensor& tensor, int rank, const char* name) {
    Require(tensor.shape() == Dims{rank, 2}, name, " must have shape ", Dims{rank, 2}, ", not ",
            tensor.shape());
    for (int i = 0; i < 2 * rank; ++i) {
      Require(tensor.IntAt(i) >= 0, name, " cannot be negative");
      (i % 2 ? after : before).push_back(CheckedProduct(tensor.IntAt(i), 1));
    }
  }

  Dims before, after;
};

class MirrorPad : public Kernel {
 public:
  explicit MirrorPad(const Node& node) : edge_(node.String("mode") == "REFLECT") {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Margins margins(context.Input(1), input.rank(), "paddings");
    const Dims &before = margins.before, &after = margins.after;
    Dims box = input.shape(), shape = box;
    for (int axis = 0; axis < input.rank(); ++axis) {
      Require(std::max(before[axis], after[axis]) <= box[axis] - edge_,
              "the paddings are too wide for the shape ", box);
      shape[axis] += before[axis] + after[axis];
    }
    const Tensor out = context.Output(shape);
    if (out.size() == 0) return;
    const Dims strides = shape.Strides();
    Index corner = 0;
    for (int axis = 0; axis < input.rank(); ++axis) corner += before[axis] * strides[axis];
    CopyStrided(box, out.element_size(), input.bytes(), box.Strides(), out.bytes(corner), strides);

    // The filled box grows along one axis after another.
    for (int axis = input.rank() - 1; axis >= 0; --axis) {
      const auto mirror = [&](Index from, Index to, Index count) {
        if (count == 0) return;
        Dims backwards = strides;
        backwards[axis] = -strides[axis];
        box[axis] = count;
        CopyStrided(box, out.element_size(), out.bytes(corner + from * strides[axis]), backwards,
                    out.bytes(corner + to * strides[axis]), strides);
      };
      const Index size = box[axis];
      mirror(before[axis] - 1 + edge_, -before[axis], before[axis]);
      mirror(size - 1 - edge_, size, after[axis]);
      box[axis] = shape[axis];
      corner -= before[axis] * strides[axis];
    }
  }

 private:
  // 1 if the element at the edge is not repeated.
  Index edge_;
};

// DepthToSpace and SpaceToDepth both swap two axes of a six-dimensional view.
class DepthAndSpace : public Kernel {
 public:
  explicit DepthAndSpace(const Node& node)
      : block_(node.Int("block_size")), to_space_(node.op() == "DepthToSpace") {
    DeclineUnless(node.String("data_format") == "NHWC" && block_ > 0, "NHWC");
  }

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    Require(input.rank() == 4, "the input must have rank 4, not ", input.shape());
    const Index batch = input.shape()[0], height = input.shape()[1], width = input.shape()[2];
    const Index depth = input.shape()[3], area = CheckedProduct(block_, block_);
    Dims view, shape;
    if (to_space_) {
      Require(depth % area == 0, "a depth of ", depth, " does not fill blocks of ", block_);
      view = {batch, height, width, block_, block_, depth / area};
      shape = {batch, CheckedProduct(height, block_), CheckedProduct(width, block_), depth / area};
    } else {
      Require(height % block_ == 0 && width % block_ == 0, height, "x", width,
              " does not divide into blocks of ", block_);
      view = {batch, height / block_, block_, width / block_, block_, depth};
      shape = {batch, height / block_, width / block_, CheckedProduct(depth, area)};
    }
    const Tensor out = context.Output(shape);
    if (out.size() == 0) return;
    const Dims order{0, 1, 3, 2, 4, 5}, swapped = view.Picked(order);
    CopyStrided(swapped, out.element_size(), input.bytes(), view.Strides().Picked(order),
                out.bytes(), swapped.Strides());
  }

 private:
  Index block_;
  bool to_space_;
};

// SpaceToBatchND and BatchToSpaceND. Each position in a block has its own part of the batch.
class BatchAndSpace : public Kernel {
 public:
  explicit BatchAndSpace(const Node& node) : to_batch_(node.op() == "SpaceToBatchND") {}

  void Compute(const Context& context) const override {
    const Tensor input = context.Input(0);
    const Dims blocks = context.Input(1).IntVector("block_shape");
    Require(std::all_of(blocks.begin(), blocks.end(), [](Index size) { return size > 0; }),
            "block sizes must be positive, not ", blocks);
    Require(input.rank() > blocks.size(), "the input must have rank ", blocks.size() + 1,
            " or more, not ", input.shape());
    const Margins margins(context.Input(2), blocks.size(), to_batch_ ? "paddings" : "crops");
    const Tensor out = context.Output(OutputShape(input.shape(), blocks, margins));
    if (out.size() == 0) return;

    const Tensor &space = to_batch_ ? input : out, &batch = to_batch_ ? out : input;
    const Dims space_strides = space.shape().Strides(), batch_strides = batch.shape().Strides();
    const Dims block_strides = blocks.Strides();
    const Index part_size = batch.size() / blocks.Elements(), element = out.element_size();
    ParallelRanges(blocks.Elements(), part_size, [&](Index begin, Index end) {
      for (Index part = begin; part < end; ++part) {
        Dims box = space.shape(), steps = space_strides;
        Index in_space = 0, in_batch = part * part_size;
        for (int i = 0; i < blocks.size(); ++i) {
          const Index start = part / block_strides[i] % blocks[i] - margins.before[i];
          const Index skipped = start < 0 ? CeilDiv(-start, blocks[i]) : 0;
          const Index first = std::min(start + skipped * blocks[i], box[i + 1]);
          box[i + 1] = CeilDiv(box[i + 1] - first, blocks[i]);
          in_space += first * space_strides[i + 1];
          in_batch += skipped * batch_strides[i + 1];
          steps[i + 1] *= box[i + 1] > 1 ? blocks[i] : 1;
        }
        if (to_batch_ && box.Elements() < part_size) {
          std::memset(out.bytes(part * part_size), 0, part_size * element);
        }
        if (box.Elements() == 0) continue;
        if (to_batch_) {
          CopyStrided(box, element, space.bytes(in_space), steps, out.bytes(in_batch),
                      batch_strides);
        } else {
          CopyStrided(box, element, batch.bytes(in_batch), batch_strides, out.bytes(in_space),
                      steps);
        }
      }
    });
  }

 private:
  Dims OutputShape(const Dims& input, const Dims& blocks, const Margins& margins) const {
    Dims shape = input;
    for (int i = 0; i < blocks.size(); ++i) {
      Index& size = shape[i + 1];
      const Index margin = margins.before[i] + margins.after[i];
      if (to_batch_) {
        Require((size + margin) % blocks[i] == 0, "padded, the shape ", input,
                " does not divide into blocks of ", blocks);
        size = (size + margin) / blocks[i];
      } else {
        size = CheckedProduct(size, blocks[i]) - margin;
        Require(size >= 0, "the crops are larger than the result");
      }
    }
    const Index parts = blocks.Elements();
    Require(to_batch_ || input[0] % parts == 0, "a batch of ", input[0],
            " does not fill blocks of ", blocks);
    shape[0] = to_batch_ ? CheckedProduct(input[0], parts) : input[0] / parts;
    return shape;
  }

  bool to_batch_;
};

}  // namespace

void RegisterBlocks() {
  REGISTER_KERNEL("MirrorPad", MirrorPad, Types::kPlain);
  REGISTER_KERNEL("DepthToSpace", DepthAndSpace, Types::kPlain);
  REGISTER_KERNEL("SpaceToDepth", DepthAndSpace, Types::kPlain);
  REGISTER_KERNEL("SpaceToBatchND", BatchAndSpace, Types::kPlain);
  REGISTER_KERNEL("BatchToSpaceND", BatchAndSpace, Types::kPlain);
}

}  // namespace cpu

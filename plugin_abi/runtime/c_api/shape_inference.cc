// Runs the shape functions of plugins' ops.
#include "c_api/kernel.h"

using tfhost::SetOk;
using tfhost::SetStatus;

struct TF_ShapeHandle {
  std::optional<std::vector<int64_t>> dims;  // Nothing for an unknown rank; -1 for a dimension.

  int64_t rank() const { return dims ? static_cast<int64_t>(dims->size()) : -1; }
};

struct TF_DimensionHandle {
  int64_t size = -1;
};

struct TF_ShapeInferenceContext {
  TF_OpKernelConstruction* node;
  std::vector<TF_ShapeHandle> inputs;
  std::vector<TF_ShapeHandle> outputs;
};

namespace {

constexpr int64_t kMaxRank = 254;

TF_ShapeHandle* ShapeAt(std::vector<TF_ShapeHandle>& shapes, int index, TF_Status* status) {
  if (static_cast<size_t>(index) >= shapes.size()) {
    SetStatus(status, TF_INVALID_ARGUMENT,
              "the index " + std::to_string(index) + " is out of range");
    return nullptr;
  }
  SetOk(status);
  return &shapes[index];
}

void RequireRank(const TF_ShapeHandle& shape, int64_t least, int64_t most, TF_ShapeHandle* result,
                 TF_Status* status) {
  const bool is_possible = most >= 0 && least <= kMaxRank;
  if (!is_possible || (shape.dims && (shape.rank() < least || shape.rank() > most))) {
    SetStatus(status, TF_INVALID_ARGUMENT, "the rank cannot be " + std::to_string(shape.rank()));
    *result = {};
    return;
  }
  *result = shape;
  SetOk(status);
}

}  // namespace

TF_Buffer* tfhost_infer_shapes(const TF_OpDefinitionBuilder* op, TF_OpKernelConstruction* node,
                               const int64_t* shapes, TF_Status* status) {
  TF_ShapeInferenceContext context{node, std::vector<TF_ShapeHandle>(node->node.input_types.size()),
                                   std::vector<TF_ShapeHandle>(node->node.output_types.size())};
  for (TF_ShapeHandle& input : context.inputs) {
    const int64_t rank = *shapes++;
    if (rank < 0) continue;
    input.dims.emplace(shapes, shapes + rank);
    shapes += rank;
  }
  tfhost::Guarded(status, [&] { op->infer(&context, status); });
  if (status->code != TF_OK) return nullptr;
  std::vector<int64_t> flat;
  for (const TF_ShapeHandle& output : context.outputs) {
    flat.push_back(output.rank());
    if (output.dims) flat.insert(flat.end(), output.dims->begin(), output.dims->end());
  }
  return flat.empty() ? TF_NewBuffer()
                      : TF_NewBufferFromString(flat.data(), flat.size() * sizeof(int64_t));
}

TF_ShapeHandle* TF_NewShapeHandle() { return new TF_ShapeHandle; }

TF_ShapeHandle* TF_ShapeInferenceContextScalar(TF_ShapeInferenceContext*) {
  return new TF_ShapeHandle{std::vector<int64_t>{}};
}

TF_ShapeHandle* TF_ShapeInferenceContextVectorFromSize(TF_ShapeInferenceContext*, size_t size) {
  return new TF_ShapeHandle{std::vector<int64_t>{static_cast<int64_t>(size)}};
}

void TF_DeleteShapeHandle(TF_ShapeHandle* shape) { delete shape; }

int64_t TF_ShapeInferenceContextNumInputs(TF_ShapeInferenceContext* context) {
  return context->inputs.size();
}

void TF_ShapeInferenceContextGetInput(TF_ShapeInferenceContext* context, int index,
                                      TF_ShapeHandle* result, TF_Status* status) {
  if (const TF_ShapeHandle* input = ShapeAt(context->inputs, index, status)) *result = *input;
}

void TF_ShapeInferenceContextSetOutput(TF_ShapeInferenceContext* context, int index,
                                       TF_ShapeHandle* shape, TF_Status* status) {
  if (TF_ShapeHandle* output = ShapeAt(context->outputs, index, status)) *output = *shape;
}

void TF_ShapeInferenceContextSetUnknownShape(TF_ShapeInferenceContext* context, TF_Status* status) {
  for (TF_ShapeHandle& output : context->outputs) output = {};
  SetOk(status);
}

void TF_ShapeInferenceContext_GetAttrType(TF_ShapeInferenceContext* context, const char* name,
                                          TF_DataType* value, TF_Status* status) {
  TF_OpKernelConstruction_GetAttrType(context->node, name, value, status);
}

int64_t TF_ShapeInferenceContextRank(TF_ShapeInferenceContext*, TF_ShapeHandle* shape) {
  return shape->rank();
}

int TF_ShapeInferenceContextRankKnown(TF_ShapeInferenceContext*, TF_ShapeHandle* shape) {
  return shape->dims.has_value();
}

void TF_ShapeInferenceContextWithRank(TF_ShapeInferenceContext*, TF_ShapeHandle* shape,
                                      int64_t rank, TF_ShapeHandle* result, TF_Status* status) {
  RequireRank(*shape, rank, rank, result, status);
  if (status->code == TF_OK && !result->dims) result->dims.emplace(rank, -1);
}

void TF_ShapeInferenceContextWithRankAtLeast(TF_ShapeInferenceContext*, TF_ShapeHandle* shape,
                                             int64_t rank, TF_ShapeHandle* result,
                                             TF_Status* status) {
  RequireRank(*shape, rank, kMaxRank, result, status);
}

void TF_ShapeInferenceContextWithRankAtMost(TF_ShapeInferenceContext*, TF_ShapeHandle* shape,
                                            int64_t rank, TF_ShapeHandle* result,
                                            TF_Status* status) {
  RequireRank(*shape, 0, rank, result, status);
}

void TF_ShapeInferenceContextSubshape(TF_ShapeInferenceContext*, TF_ShapeHandle* shape,
                                      int64_t start, int64_t end, TF_ShapeHandle* result,
                                      TF_Status* status) {
  SetOk(status);
  if (!shape->dims) return result->dims.reset();
  const int64_t rank = shape->rank();
  start = start < 0 ? start + rank : std::min(start, rank);
  end = end < 0 ? end + rank : std::min(end, rank);
  if (start < 0 || end < start) {
    result->dims.reset();
    return SetStatus(status, TF_INVALID_ARGUMENT, "the subshape is out of range");
  }
  result->dims = std::vector(shape->dims->begin() + start, shape->dims->begin() + end);
}

void TF_ShapeInferenceContextConcatenateShapes(TF_ShapeInferenceContext*, TF_ShapeHandle* first,
                                               TF_ShapeHandle* second, TF_ShapeHandle* result,
                                               TF_Status* status) {
  SetOk(status);
  if (!first->dims || !second->dims) return result->dims.reset();
  std::vector<int64_t> joined = *first->dims;
  joined.insert(joined.end(), second->dims->begin(), second->dims->end());
  result->dims = std::move(joined);
}

TF_DimensionHandle* TF_NewDimensionHandle() { return new TF_DimensionHandle; }

void TF_DeleteDimensionHandle(TF_DimensionHandle* dimension) { delete dimension; }

void TF_ShapeInferenceContextDim(TF_ShapeInferenceContext*, TF_ShapeHandle* shape, int64_t axis,
                                 TF_DimensionHandle* result) {
  if (axis < 0) axis += shape->rank();
  result->size = axis >= 0 && axis < shape->rank() ? (*shape->dims)[axis] : -1;
}

int TF_DimensionHandleValueKnown(TF_DimensionHandle* dimension) { return dimension->size >= 0; }

int64_t TF_DimensionHandleValue(TF_DimensionHandle* dimension) { return dimension->size; }

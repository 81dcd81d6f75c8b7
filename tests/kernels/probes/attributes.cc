// What `create` and a shape function are told.
#include "probe.h"

#define GET(kind, name, ...) TF_OpKernelConstruction_GetAttr##kind(node, name, __VA_ARGS__, status)

static void* Create(Node* node) {
  VALUE(Text(TF_OpKernelConstruction_GetName(node)));
  for (const char* name : {"absent", "i", "big", "f", "b", "s", "t", "shape", "partial", "unranked",
                           "tensor", "is", "fs", "bs", "ss", "ts", "shapes", "tensors", "none"}) {
    Note("--- attribute", name);
    bool has = false;
    int32_t items = -7, total = -7, i[4] = {-7, -7, -7, -7};
    int64_t wide[4] = {-7, -7, -7, -7};
    float f[4] = {-7, -7};
    TF_Bool b[4] = {7, 7};
    TF_DataType t[4] = {TF_INT8, TF_INT8};
    TF_Tensor* tensors[4] = {};
    char text[8] = "-------", storage[8] = "-------", *texts[4] = {};
    size_t lengths[4] = {};
    CALL(has = TF_OpKernelConstruction_HasAttr(node, name, status), has);
    // TensorFlow's does nothing unless the status is OK beforehand.
    // For an empty list its total is -1, where its header and tfhost say 0.
    CALL((TF_SetStatus(status, TF_OK, ""), GET(Size, name, &items, &total)), items,
         items ? total : 0);
    CALL(GET(Int32, name, i), i[0]);
    CALL(GET(Int64, name, wide), wide[0]);
    CALL(GET(Float, name, f), f[0]);
    CALL(GET(Bool, name, b), +b[0]);
    CALL(GET(Type, name, t), t[0]);
    CALL(GET(String, name, text, 2), text);
    CALL(GET(Tensor, name, tensors), Describe(tensors[0]));
    CALL(GET(Int32List, name, i, 2), i[0], i[1], i[2]);
    CALL(GET(Int64List, name, wide, 4), wide[0], wide[2], wide[3]);
    CALL(GET(FloatList, name, f, 1), f[0], f[1]);
    CALL(GET(BoolList, name, b, 4), +b[0], +b[1]);
    CALL(GET(TypeList, name, t, 4), t[0], t[1]);
    CALL(GET(TensorList, name, tensors + 1, 3), Describe(tensors[1]));
    CALL(GET(StringList, name, texts, lengths, 4, storage, 7), storage, lengths[0], lengths[1]);
    CALL(GET(StringList, name, texts, lengths, 4, storage, 3));
    // tfhost also gives a shape with unknown dimensions, which TensorFlow refuses.
    if (name != std::string("partial")) CALL(GET(TensorShape, name, wide, 2), wide[0], wide[1]);
    CALL(GET(TensorShape, name, wide, 1));
    CALL(TF_DeleteBuffer(TF_OpKernelConstruction_GetAttrFunction(node, name, status)));
    for (TF_Tensor* tensor : tensors) TF_DeleteTensor(tensor);
  }
  return nullptr;
}

static std::string Dims(TF_ShapeInferenceContext* c, TF_ShapeHandle* shape) {
  if (!TF_ShapeInferenceContextRankKnown(c, shape)) return "unknown";
  std::string text = "[";
  TF_DimensionHandle* dimension = TF_NewDimensionHandle();
  for (int axis = 0; axis < TF_ShapeInferenceContextRank(c, shape); ++axis) {
    TF_ShapeInferenceContextDim(c, shape, axis, dimension);
    text += std::to_string(TF_DimensionHandleValue(dimension)) + ",";
  }
  TF_DeleteDimensionHandle(dimension);
  return text + "]";
}

#define SHAPE(function, ...) \
  CALL(TF_ShapeInferenceContext##function(c, __VA_ARGS__, out, status), Dims(c, out))

// Hosts differ in how often they infer shapes, so only the first time is noted.
static void Infer(TF_ShapeInferenceContext* c, TF_Status*) {
  static bool is_noted = false;
  if (is_noted) return;
  is_noted = true;
  TF_ShapeHandle *in = TF_NewShapeHandle(), *out = TF_NewShapeHandle();
  VALUE(TF_ShapeInferenceContextNumInputs(c));
  for (int index : {0, 1}) {
    CALL(TF_ShapeInferenceContextGetInput(c, index, in, status), Dims(c, in));
    for (int rank : {0, 2, 3, 4}) {
      SHAPE(WithRank, in, rank);
      SHAPE(WithRankAtLeast, in, rank);
      SHAPE(WithRankAtMost, in, rank);
    }
    for (int start : {0, 1, -1, -5, 9}) {
      for (int end : {0, 2, -1, -5, 9}) SHAPE(Subshape, in, start, end);
    }
    SHAPE(ConcatenateShapes, in, in);
  }
  TF_DataType type = TF_INT8;
  CALL(TF_ShapeInferenceContextGetInput(c, 2, in, status));
  CALL(TF_ShapeInferenceContextSetOutput(c, 1, in, status));
  CALL(TF_ShapeInferenceContextSetUnknownShape(c, status));
  CALL(TF_ShapeInferenceContext_GetAttrType(c, "T", &type, status), type);
  CALL(TF_ShapeInferenceContext_GetAttrType(c, "absent", &type, status), type);
  TF_DeleteShapeHandle(in);
  TF_DeleteShapeHandle(out);
}

void RegisterAttributes() {
  Define("ProbeAttributes", {}, {"y: float"},
         {"i: int = 3", "big: int = 5000000000", "f: float = 0.5", "b: bool = true",
          "s: string = 'word'", "t: type = DT_HALF",
          "shape: shape = { dim { size: 2 } dim { size: 3 } }",
          "partial: shape = { dim { size: -1 } dim { size: 3 } }",
          "unranked: shape = { unknown_rank: true }",
          "tensor: tensor = { dtype: DT_INT32 tensor_shape { dim { size: 2 } } int_val: 5 }",
          "is: list(int) = [1, 2, 3]", "fs: list(float) = [1.5, 2.5]",
          "bs: list(bool) = [true, false]", "ss: list(string) = ['ab', 'cde']",
          "ts: list(type) = [DT_FLOAT, DT_STRING]",
          "shapes: list(shape) = [{ dim { size: 2 } }, { unknown_rank: true }]",
          "tensors: list(tensor) = [{ dtype: DT_FLOAT float_val: 1 }]", "none: list(string) = []"});
  Add("ProbeAttributes", [](void*, Context* context) { Give(context, 0); }, Create);
  Define("ProbeShapes", {"ranked: T", "unranked: T"}, {"y: float"}, {"T: type"}, Infer);
  Add("ProbeShapes", [](void*, Context* context) { Give(context, 0); });
}

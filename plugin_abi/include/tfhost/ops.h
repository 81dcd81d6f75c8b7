/* Declares new ops, with their shape functions. Call these from TF_InitKernel. */
#ifndef TFHOST_OPS_H_
#define TFHOST_OPS_H_

#include "tfhost/buffer.h"
#include "tfhost/datatype.h"
#include "tfhost/macros.h"
#include "tfhost/status.h"

TFHOST_BEGIN_C

typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
typedef struct TF_ShapeHandle TF_ShapeHandle;
typedef struct TF_DimensionHandle TF_DimensionHandle;

/* --- Definitions. Every string is copied. --- */

TF_CAPI_EXPORT TF_OpDefinitionBuilder* TF_NewOpDefinitionBuilder(const char* op_name);
/* Takes the builder, whatever the status. */
TF_CAPI_EXPORT void TF_RegisterOpDefinition(TF_OpDefinitionBuilder* builder, TF_Status* status);
/* For a builder that will not be registered. */
TF_CAPI_EXPORT void TF_DeleteOpDefinitionBuilder(TF_OpDefinitionBuilder* builder);

/* Such as "T: {float, int32}", "N: int >= 1" or "scale: float = 2.0". */
TF_CAPI_EXPORT void TF_OpDefinitionBuilderAddAttr(TF_OpDefinitionBuilder* builder,
                                                  const char* spec);
/* Such as "x: float", "x: T" or "values: N * T". */
TF_CAPI_EXPORT void TF_OpDefinitionBuilderAddInput(TF_OpDefinitionBuilder* builder,
                                                   const char* spec);
TF_CAPI_EXPORT void TF_OpDefinitionBuilderAddOutput(TF_OpDefinitionBuilder* builder,
                                                    const char* spec);

/* A stateful op is never folded, merged with its like, or run a second time. */
TF_CAPI_EXPORT void TF_OpDefinitionBuilderSetIsStateful(TF_OpDefinitionBuilder* builder, bool is);
TF_CAPI_EXPORT void TF_OpDefinitionBuilderSetIsCommutative(TF_OpDefinitionBuilder* builder,
                                                           bool is);
TF_CAPI_EXPORT void TF_OpDefinitionBuilderSetIsAggregate(TF_OpDefinitionBuilder* builder, bool is);
TF_CAPI_EXPORT void TF_OpDefinitionBuilderSetAllowsUninitializedInput(
    TF_OpDefinitionBuilder* builder, bool allows);
/* Graphs whose producer is `version` or later may not use the op. */
TF_CAPI_EXPORT void TF_OpDefinitionBuilderDeprecated(TF_OpDefinitionBuilder* builder, int version,
                                                     const char* explanation);
/* Without one, or where it fails, the outputs' shapes are unknown. */
TF_CAPI_EXPORT void TF_OpDefinitionBuilderSetShapeInferenceFunction(
    TF_OpDefinitionBuilder* builder, void (*infer)(TF_ShapeInferenceContext*, TF_Status*));

/* A serialized OpList of the ops declared so far, which the caller deletes. */
TF_CAPI_EXPORT TF_Buffer* TF_GetAllOpList(void);

/* --- Shape functions. The caller deletes every handle that a function returns. --- */

TF_CAPI_EXPORT TF_ShapeHandle* TF_NewShapeHandle(void);
TF_CAPI_EXPORT TF_ShapeHandle* TF_ShapeInferenceContextScalar(TF_ShapeInferenceContext* context);
TF_CAPI_EXPORT TF_ShapeHandle* TF_ShapeInferenceContextVectorFromSize(
    TF_ShapeInferenceContext* context, size_t size);
TF_CAPI_EXPORT void TF_DeleteShapeHandle(TF_ShapeHandle* shape);

TF_CAPI_EXPORT int64_t TF_ShapeInferenceContextNumInputs(TF_ShapeInferenceContext* context);
TF_CAPI_EXPORT void TF_ShapeInferenceContextGetInput(TF_ShapeInferenceContext* context, int index,
                                                     TF_ShapeHandle* result, TF_Status* status);
TF_CAPI_EXPORT void TF_ShapeInferenceContextSetOutput(TF_ShapeInferenceContext* context, int index,
                                                      TF_ShapeHandle* shape, TF_Status* status);
/* For all outputs. */
TF_CAPI_EXPORT void TF_ShapeInferenceContextSetUnknownShape(TF_ShapeInferenceContext* context,
                                                            TF_Status* status);
TF_CAPI_EXPORT void TF_ShapeInferenceContext_GetAttrType(TF_ShapeInferenceContext* context,
                                                         const char* name, TF_DataType* value,
                                                         TF_Status* status);

/* -1 if it is unknown. */
TF_CAPI_EXPORT int64_t TF_ShapeInferenceContextRank(TF_ShapeInferenceContext* context,
                                                    TF_ShapeHandle* shape);
TF_CAPI_EXPORT int TF_ShapeInferenceContextRankKnown(TF_ShapeInferenceContext* context,
                                                     TF_ShapeHandle* shape);

/* These three fail if the shape is known to have another rank. */
TF_CAPI_EXPORT void TF_ShapeInferenceContextWithRank(TF_ShapeInferenceContext* context,
                                                     TF_ShapeHandle* shape, int64_t rank,
                                                     TF_ShapeHandle* result, TF_Status* status);
TF_CAPI_EXPORT void TF_ShapeInferenceContextWithRankAtLeast(TF_ShapeInferenceContext* context,
                                                            TF_ShapeHandle* shape, int64_t rank,
                                                            TF_ShapeHandle* result,
                                                            TF_Status* status);
TF_CAPI_EXPORT void TF_ShapeInferenceContextWithRankAtMost(TF_ShapeInferenceContext* context,
                                                           TF_ShapeHandle* shape, int64_t rank,
                                                           TF_ShapeHandle* result,
                                                           TF_Status* status);

/* The dimensions in [start, end). A negative index counts from the end. */
TF_CAPI_EXPORT void TF_ShapeInferenceContextSubshape(TF_ShapeInferenceContext* context,
                                                     TF_ShapeHandle* shape, int64_t start,
                                                     int64_t end, TF_ShapeHandle* result,
                                                     TF_Status* status);
TF_CAPI_EXPORT void TF_ShapeInferenceContextConcatenateShapes(TF_ShapeInferenceContext* context,
                                                              TF_ShapeHandle* first,
                                                              TF_ShapeHandle* second,
                                                              TF_ShapeHandle* result,
                                                              TF_Status* status);

TF_CAPI_EXPORT TF_DimensionHandle* TF_NewDimensionHandle(void);
TF_CAPI_EXPORT void TF_DeleteDimensionHandle(TF_DimensionHandle* dimension);
/* A negative axis counts from the end. One that is out of range gives an unknown dimension. */
TF_CAPI_EXPORT void TF_ShapeInferenceContextDim(TF_ShapeInferenceContext* context,
                                                TF_ShapeHandle* shape, int64_t axis,
                                                TF_DimensionHandle* result);
TF_CAPI_EXPORT int TF_DimensionHandleValueKnown(TF_DimensionHandle* dimension);
/* -1 if it is unknown. */
TF_CAPI_EXPORT int64_t TF_DimensionHandleValue(TF_DimensionHandle* dimension);

TFHOST_END_C

#endif /* TFHOST_OPS_H_ */

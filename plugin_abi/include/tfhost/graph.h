/* The graph plugin ABI. A plugin exports TF_InitGraph and rewrites serialized GraphDefs. */
#ifndef TFHOST_GRAPH_H_
#define TFHOST_GRAPH_H_

#include "tfhost/buffer.h"
#include "tfhost/macros.h"
#include "tfhost/status.h"

#define GO_MAJOR 0
#define GO_MINOR 0
#define GO_PATCH 1

TFHOST_BEGIN_C

/* What the host knows about the graph in hand. It lasts for one call of optimize_func. */
typedef struct TF_GrapplerItem TF_GrapplerItem;

typedef enum TF_TriState {
  TF_TriState_Default = 0,
  TF_TriState_Off = 1,
  TF_TriState_On = 2
} TF_TriState;

/* The plugin's wishes for the host's own passes. Off from any plugin, or from the user, wins. */
typedef struct TP_OptimizerConfigs {
  size_t struct_size;
  void* ext; /* Reserved. */
  TF_TriState disable_model_pruning;
  TF_TriState implementation_selector;
  TF_TriState function_optimization;
  TF_TriState common_subgraph_elimination;
  TF_TriState arithmetic_optimization;
  TF_TriState debug_stripper;
  TF_TriState constant_folding;
  TF_TriState shape_optimization;
  TF_TriState auto_mixed_precision;
  TF_TriState auto_mixed_precision_onednn_bfloat16;
  TF_TriState auto_mixed_precision_mkl;
  TF_TriState pin_to_host_optimization;
  TF_TriState layout_optimizer;
  TF_TriState remapping;
  TF_TriState loop_optimization;
  TF_TriState dependency_optimization;
  TF_TriState auto_parallel;
  TF_TriState memory_optimization;
  TF_TriState scoped_allocator_optimization;
} TP_OptimizerConfigs;

#define TP_OPTIMIZER_CONFIGS_STRUCT_SIZE \
  TF_OFFSET_OF_END(TP_OptimizerConfigs, scoped_allocator_optimization)

typedef struct TP_Optimizer {
  size_t struct_size;
  void* ext; /* Reserved. */
  /* Optional. Its result is the `state` of the other two. */
  void* (*create_func)(void);
  /* Required. `graph` belongs to the host. Fill in `optimized`, whose deallocator the host calls,
   * or set TF_ABORTED to say that nothing changes. */
  void (*optimize_func)(void* state, const TF_Buffer* graph, const TF_GrapplerItem* item,
                        TF_Buffer* optimized, TF_Status* status);
  /* Optional. */
  void (*destroy_func)(void* state);
} TP_Optimizer;

#define TP_OPTIMIZER_STRUCT_SIZE TF_OFFSET_OF_END(TP_Optimizer, destroy_func)

/* The host owns all three structs, and fills in their sizes and its version beforehand. */
typedef struct TP_OptimizerRegistrationParams {
  size_t struct_size;
  void* ext; /* Reserved. */
  int32_t major_version;
  int32_t minor_version;
  int32_t patch_version;
  const char* device_type; /* Required, such as "CPU". The plugin keeps it alive. */
  TP_OptimizerConfigs* optimizer_configs;
  TP_Optimizer* optimizer;
} TP_OptimizerRegistrationParams;

#define TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE \
  TF_OFFSET_OF_END(TP_OptimizerRegistrationParams, optimizer)

#ifndef TFHOST_CFFI
/* The plugin defines this. It is called once in a process. */
TF_CAPI_EXPORT void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* status);
#endif

/* Two lists of names: the nodes that must survive, and the outputs that the user fetches.
 *
 * Ask for a list's size, then pass arrays of `num_values` and `storage` of `storage_size` bytes.
 * Each value points into `storage` and has no terminating null. */
TF_CAPI_EXPORT void TF_GetNodesToPreserveListSize(const TF_GrapplerItem* item, int* num_values,
                                                  size_t* storage_size, TF_Status* status);
TF_CAPI_EXPORT void TF_GetNodesToPreserveList(const TF_GrapplerItem* item, char** values,
                                              size_t* lengths, int num_values, void* storage,
                                              size_t storage_size, TF_Status* status);
TF_CAPI_EXPORT void TF_GetFetchNodesListSize(const TF_GrapplerItem* item, int* num_values,
                                             size_t* storage_size, TF_Status* status);
TF_CAPI_EXPORT void TF_GetFetchNodesList(const TF_GrapplerItem* item, char** values,
                                         size_t* lengths, int num_values, void* storage,
                                         size_t storage_size, TF_Status* status);

/* The inferred type, shape and value of each tensor in the item's graph. The plugin deletes it, and
 * can ask it questions until optimize_func returns. */
typedef struct TF_GraphProperties TF_GraphProperties;

TF_CAPI_EXPORT TF_GraphProperties* TF_NewGraphProperties(const TF_GrapplerItem* item);
TF_CAPI_EXPORT void TF_DeleteGraphProperties(TF_GraphProperties* graph_properties);

/* Call this first; until then every list is empty. With `assume_valid_feeds`, a fed tensor is taken
 * to have the shape that it would have had unfed. A placeholder always has its declared shape. */
TF_CAPI_EXPORT void TF_InferStatically(TF_GraphProperties* graph_properties,
                                       TF_Bool assume_valid_feeds,
                                       TF_Bool aggressive_shape_inference,
                                       TF_Bool include_input_tensor_values,
                                       TF_Bool include_output_tensor_values, TF_Status* status);

/* Ask for the size of a node's list, then pass that many buffers from TF_NewBuffer. Each receives a
 * serialized OpInfo.TensorProperties, in which an unknown dimension is -1. */
TF_CAPI_EXPORT void TF_GetInputPropertiesListSize(TF_GraphProperties* graph_properties,
                                                  const char* name, int* num_values,
                                                  TF_Status* status);
TF_CAPI_EXPORT void TF_GetInputPropertiesList(TF_GraphProperties* graph_properties,
                                              const char* name, TF_Buffer** properties,
                                              int num_values, TF_Status* status);
TF_CAPI_EXPORT void TF_GetOutputPropertiesListSize(TF_GraphProperties* graph_properties,
                                                   const char* name, int* num_values,
                                                   TF_Status* status);
TF_CAPI_EXPORT void TF_GetOutputPropertiesList(TF_GraphProperties* graph_properties,
                                               const char* name, TF_Buffer** properties,
                                               int num_values, TF_Status* status);

/* The functions of a serialized GraphDef, and every op that the host knows. The plugin deletes it,
 * at any time; it does not need `graph_buf` to last. */
typedef struct TF_FunctionLibraryDefinition TF_FunctionLibraryDefinition;

TF_CAPI_EXPORT TF_FunctionLibraryDefinition* TF_NewFunctionLibraryDefinition(
    const TF_Buffer* graph_buf, TF_Status* status);
TF_CAPI_EXPORT void TF_DeleteFunctionLibraryDefinition(TF_FunctionLibraryDefinition* fn_lib);

/* Fills a buffer from TF_NewBuffer with the serialized OpDef, or sets TF_NOT_FOUND. */
TF_CAPI_EXPORT void TF_LookUpOpDef(TF_FunctionLibraryDefinition* fn_lib, const char* name,
                                   TF_Buffer* buf, TF_Status* status);

/* 1 if the op is stateful, and otherwise 0. Sets TF_NOT_FOUND for an unknown op. */
TF_CAPI_EXPORT int TF_OpIsStateful(const char* op_type, TF_Status* status);

TFHOST_END_C

#endif /* TFHOST_GRAPH_H_ */

/* How the host answers what a graph plugin asks about shapes, functions and ops. */
#ifndef TFHOST_RUNTIME_HOST_GRAPH_QUERIES_H_
#define TFHOST_RUNTIME_HOST_GRAPH_QUERIES_H_

#include "tfhost/graph.h"

TFHOST_BEGIN_C

/* One side of one node, in the graph that the host knows by `graph_id`. */
typedef struct tfhost_TensorQuery {
  uint64_t graph_id;
  const char* node;
  TF_Bool wants_outputs;
  TF_Bool wants_values;
  TF_Bool trusts_feeds;
} tfhost_TensorQuery;

/* The caller owns a returned buffer. It is null on an error. */
typedef struct tfhost_GraphAnswers {
  int (*count_tensors)(const tfhost_TensorQuery* query, TF_Status* status);
  TF_Buffer* (*describe_tensor)(const tfhost_TensorQuery* query, int index, TF_Status* status);
  void (*read_functions)(const TF_Buffer* graph, TF_FunctionLibraryDefinition* into,
                         TF_Status* status);
  TF_Buffer* (*find_op)(const char* name, TF_Status* status);
  int (*is_stateful)(const char* name, TF_Status* status);
} tfhost_GraphAnswers;

/* Copies the table. */
TF_CAPI_EXPORT void tfhost_set_graph_answers(const tfhost_GraphAnswers* answers);
TF_CAPI_EXPORT void tfhost_library_add(TF_FunctionLibraryDefinition* library, const char* name,
                                       const char* op_def, size_t length);

TFHOST_END_C

#endif /* TFHOST_RUNTIME_HOST_GRAPH_QUERIES_H_ */

/* Trampolines into a graph plugin, and the item that it asks about. */
#ifndef TFHOST_RUNTIME_HOST_GRAPH_CALLS_H_
#define TFHOST_RUNTIME_HOST_GRAPH_CALLS_H_

#include "tfhost/graph.h"

TFHOST_BEGIN_C

TF_CAPI_EXPORT void tfhost_graph_register(void (*entry)(TP_OptimizerRegistrationParams*,
                                                        TF_Status*),
                                          TP_OptimizerRegistrationParams* params,
                                          TF_Status* status);
TF_CAPI_EXPORT void* tfhost_graph_create(const TP_Optimizer* optimizer, TF_Status* status);
TF_CAPI_EXPORT void tfhost_graph_optimize(const TP_Optimizer* optimizer, void* state,
                                          const TF_Buffer* graph, const TF_GrapplerItem* item,
                                          TF_Buffer* optimized, TF_Status* status);
TF_CAPI_EXPORT void tfhost_graph_destroy(const TP_Optimizer* optimizer, void* state,
                                         TF_Status* status);

TF_CAPI_EXPORT TF_GrapplerItem* tfhost_new_item(uint64_t graph_id);
TF_CAPI_EXPORT void tfhost_item_add_fetch(TF_GrapplerItem* item, const char* name);
TF_CAPI_EXPORT void tfhost_item_add_preserved(TF_GrapplerItem* item, const char* name);
TF_CAPI_EXPORT void tfhost_delete_item(TF_GrapplerItem* item);

TFHOST_END_C

#endif /* TFHOST_RUNTIME_HOST_GRAPH_CALLS_H_ */

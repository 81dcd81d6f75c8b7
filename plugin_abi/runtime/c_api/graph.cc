#include <algorithm>
#include <string>
#include <vector>

#include "c_api/grappler_item.h"
#include "c_api/status.h"
#include "host/graph_calls.h"

using tfhost::Guarded;
using Names = std::vector<std::string>;

namespace {

void MeasureNames(const Names& names, int* num_values, size_t* storage_size, TF_Status* status) {
  *num_values = static_cast<int>(names.size());
  *storage_size = 0;
  for (const std::string& name : names) *storage_size += name.size();
  TF_SetStatus(status, TF_OK, "");
}

void CopyNames(const Names& names, char** values, size_t* lengths, int num_values, void* storage,
               size_t storage_size, TF_Status* status) {
  const int count = std::min(num_values, static_cast<int>(names.size()));
  size_t used = 0;
  for (int i = 0; i < count; ++i) {
    if (names[i].size() > storage_size - used) {
      TF_SetStatus(status, TF_INVALID_ARGUMENT, "the storage is too small for the list of nodes");
      return;
    }
    values[i] = static_cast<char*>(storage) + used;
    lengths[i] = names[i].copy(values[i], names[i].size());
    used += lengths[i];
  }
  TF_SetStatus(status, TF_OK, "");
}

}  // namespace

void TF_GetNodesToPreserveListSize(const TF_GrapplerItem* item, int* num_values,
                                   size_t* storage_size, TF_Status* status) {
  MeasureNames(item->preserved, num_values, storage_size, status);
}

void TF_GetNodesToPreserveList(const TF_GrapplerItem* item, char** values, size_t* lengths,
                               int num_values, void* storage, size_t storage_size,
                               TF_Status* status) {
  CopyNames(item->preserved, values, lengths, num_values, storage, storage_size, status);
}

void TF_GetFetchNodesListSize(const TF_GrapplerItem* item, int* num_values, size_t* storage_size,
                              TF_Status* status) {
  MeasureNames(item->fetches, num_values, storage_size, status);
}

void TF_GetFetchNodesList(const TF_GrapplerItem* item, char** values, size_t* lengths,
                          int num_values, void* storage, size_t storage_size, TF_Status* status) {
  CopyNames(item->fetches, values, lengths, num_values, storage, storage_size, status);
}

TF_GrapplerItem* tfhost_new_item(uint64_t graph_id) {
  return new TF_GrapplerItem{graph_id, {}, {}};
}

void tfhost_item_add_fetch(TF_GrapplerItem* item, const char* name) {
  item->fetches.emplace_back(name);
}

void tfhost_item_add_preserved(TF_GrapplerItem* item, const char* name) {
  item->preserved.emplace_back(name);
}

void tfhost_delete_item(TF_GrapplerItem* item) { delete item; }

void tfhost_graph_register(void (*entry)(TP_OptimizerRegistrationParams*, TF_Status*),
                           TP_OptimizerRegistrationParams* params, TF_Status* status) {
  Guarded(status, [&] { entry(params, status); });
}

void* tfhost_graph_create(const TP_Optimizer* optimizer, TF_Status* status) {
  if (optimizer->create_func == nullptr) return nullptr;
  return Guarded(status, optimizer->create_func);
}

void tfhost_graph_optimize(const TP_Optimizer* optimizer, void* state, const TF_Buffer* graph,
                           const TF_GrapplerItem* item, TF_Buffer* optimized, TF_Status* status) {
  Guarded(status, [&] { optimizer->optimize_func(state, graph, item, optimized, status); });
}

void tfhost_graph_destroy(const TP_Optimizer* optimizer, void* state, TF_Status* status) {
  if (optimizer->destroy_func == nullptr) return;
  Guarded(status, [&] { optimizer->destroy_func(state); });
}

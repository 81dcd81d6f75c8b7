// Answers come from the host as they are asked for. Deleting never reaches it, because plugins do
// that from static destructors, after Python has shut down.
#include "host/graph_queries.h"

#include <algorithm>
#include <map>
#include <string>

#include "c_api/buffer.h"
#include "c_api/grappler_item.h"
#include "c_api/status.h"

using tfhost::Deliver;

struct TF_GraphProperties {
  uint64_t graph_id;
  bool is_inferred = false;
  bool trusts_feeds = false;
  bool has_input_values = false;
  bool has_output_values = false;
};

struct TF_FunctionLibraryDefinition {
  std::map<std::string, std::string> op_defs;
};

namespace {

tfhost_GraphAnswers answers;

bool Begin(TF_Status* status) {
  if (answers.find_op == nullptr) {
    TF_SetStatus(status, TF_FAILED_PRECONDITION, "no graph plugin has been registered yet");
    return false;
  }
  TF_SetStatus(status, TF_OK, "");
  return true;
}

tfhost_TensorQuery Query(const TF_GraphProperties& properties, const char* node, bool outputs) {
  const bool values = outputs ? properties.has_output_values : properties.has_input_values;
  return {properties.graph_id, node, outputs, values, properties.trusts_feeds};
}

int CountTensors(const TF_GraphProperties& properties, const char* node, bool outputs,
                 TF_Status* status) {
  if (!Begin(status) || !properties.is_inferred) return 0;
  const tfhost_TensorQuery query = Query(properties, node, outputs);
  return answers.count_tensors(&query, status);
}

void DescribeTensors(const TF_GraphProperties& properties, const char* node, bool outputs,
                     TF_Buffer** buffers, int num_values, TF_Status* status) {
  const int count = std::min(num_values, CountTensors(properties, node, outputs, status));
  const tfhost_TensorQuery query = Query(properties, node, outputs);
  for (int i = 0; i < count && status->code == TF_OK; ++i) {
    Deliver(answers.describe_tensor(&query, i, status), buffers[i], status);
  }
}

}  // namespace

TF_GraphProperties* TF_NewGraphProperties(const TF_GrapplerItem* item) {
  return new TF_GraphProperties{item->graph_id};
}

void TF_DeleteGraphProperties(TF_GraphProperties* graph_properties) { delete graph_properties; }

void TF_InferStatically(TF_GraphProperties* graph_properties, TF_Bool assume_valid_feeds,
                        TF_Bool /*aggressive_shape_inference*/, TF_Bool include_input_tensor_values,
                        TF_Bool include_output_tensor_values, TF_Status* status) {
  graph_properties->is_inferred = Begin(status);
  graph_properties->trusts_feeds = assume_valid_feeds;
  graph_properties->has_input_values = include_input_tensor_values;
  graph_properties->has_output_values = include_output_tensor_values;
}

void TF_GetInputPropertiesListSize(TF_GraphProperties* graph_properties, const char* name,
                                   int* num_values, TF_Status* status) {
  *num_values = CountTensors(*graph_properties, name, false, status);
}

void TF_GetOutputPropertiesListSize(TF_GraphProperties* graph_properties, const char* name,
                                    int* num_values, TF_Status* status) {
  *num_values = CountTensors(*graph_properties, name, true, status);
}

void TF_GetInputPropertiesList(TF_GraphProperties* graph_properties, const char* name,
                               TF_Buffer** properties, int num_values, TF_Status* status) {
  DescribeTensors(*graph_properties, name, false, properties, num_values, status);
}

void TF_GetOutputPropertiesList(TF_GraphProperties* graph_properties, const char* name,
                                TF_Buffer** properties, int num_values, TF_Status* status) {
  DescribeTensors(*graph_properties, name, true, properties, num_values, status);
}

TF_FunctionLibraryDefinition* TF_NewFunctionLibraryDefinition(const TF_Buffer* graph_buf,
                                                              TF_Status* status) {
  if (!Begin(status)) return nullptr;
  auto* library = new TF_FunctionLibraryDefinition;
  answers.read_functions(graph_buf, library, status);
  if (status->code == TF_OK) return library;
  delete library;
  return nullptr;
}

void TF_DeleteFunctionLibraryDefinition(TF_FunctionLibraryDefinition* fn_lib) { delete fn_lib; }

void TF_LookUpOpDef(TF_FunctionLibraryDefinition* fn_lib, const char* name, TF_Buffer* buf,
                    TF_Status* status) {
  if (!Begin(status)) return;
  if (fn_lib != nullptr) {
    if (const auto found = fn_lib->op_defs.find(name); found != fn_lib->op_defs.end()) {
      Deliver(TF_NewBufferFromString(found->second.data(), found->second.size()), buf, status);
      return;
    }
  }
  Deliver(answers.find_op(name, status), buf, status);
}

int TF_OpIsStateful(const char* op_type, TF_Status* status) {
  return Begin(status) ? answers.is_stateful(op_type, status) : 0;
}

void tfhost_set_graph_answers(const tfhost_GraphAnswers* given) { answers = *given; }

void tfhost_library_add(TF_FunctionLibraryDefinition* library, const char* name, const char* op_def,
                        size_t length) {
  library->op_defs[name].assign(op_def, length);
}

/* A graph plugin that changes nothing, and writes what the host tells it to the file $ANSWERS.
 * Each line is a question, a status code, and the answer in hexadecimal. */
#include <stdio.h>
#include <stdlib.h>
#include <tfhost/graph.h>

static TF_GraphProperties* earlier;
static TF_FunctionLibraryDefinition* library;

static void note(FILE* out, const char* kind, const char* name, TF_Status* status,
                 const void* answer, size_t length) {
  fprintf(out, "%s:%s %d ", kind, name, TF_GetCode(status));
  for (size_t i = 0; i < length; ++i) fprintf(out, "%02x", ((const unsigned char*)answer)[i]);
  fputc('\n', out);
}

static void ask_about_node(FILE* out, TF_GraphProperties* properties, const char* name,
                           bool outputs, TF_Status* status) {
  int count = -1;
  TF_Buffer* buffers[8];
  (outputs ? TF_GetOutputPropertiesListSize : TF_GetInputPropertiesListSize)(properties, name,
                                                                             &count, status);
  for (int i = 0; i < count; ++i) buffers[i] = TF_NewBuffer();
  (outputs ? TF_GetOutputPropertiesList : TF_GetInputPropertiesList)(properties, name, buffers,
                                                                     count, status);
  for (int i = 0; i < count; ++i) {
    note(out, outputs ? "output" : "input", name, status, buffers[i]->data, buffers[i]->length);
    TF_DeleteBuffer(buffers[i]);
  }
}

static void optimize(void* state, const TF_Buffer* graph, const TF_GrapplerItem* item,
                     TF_Buffer* optimized, TF_Status* status) {
  /* The graph's one fetch is "y". Its function's is another, and has the file $BODY_ANSWERS. */
  int fetches;
  size_t fetch_length;
  TF_GetFetchNodesListSize(item, &fetches, &fetch_length, status);
  FILE* out = fopen(getenv(fetch_length == 1 ? "ANSWERS" : "BODY_ANSWERS"), "w");
  note(out, "graph", "", status, graph->data, graph->length);
  if (earlier) {
    int count;
    TF_GetInputPropertiesListSize(earlier, "y", &count, status);
    note(out, "outlived", "", status, NULL, 0);
    TF_DeleteGraphProperties(earlier);
    TF_DeleteFunctionLibraryDefinition(library);
  }

  TF_GraphProperties* properties = earlier = TF_NewGraphProperties(item);
  TF_InferStatically(properties, true, false, true, false, status);
  const char* nodes[] = {"weights", "product", "halves", "y", "absent"};
  for (size_t i = 0; i < sizeof nodes / sizeof *nodes; ++i) {
    ask_about_node(out, properties, nodes[i], false, status);
    ask_about_node(out, properties, nodes[i], true, status);
  }

  library = TF_NewFunctionLibraryDefinition(graph, status);
  const char* ops[] = {"MatMul", "RandomUniform", "f", "Absent"};
  for (size_t i = 0; i < sizeof ops / sizeof *ops; ++i) {
    TF_Buffer* op_def = TF_NewBuffer();
    TF_LookUpOpDef(library, ops[i], op_def, status);
    note(out, "op", ops[i], status, op_def->data, op_def->length);
    TF_DeleteBuffer(op_def);
    const char stateful = (char)TF_OpIsStateful(ops[i], status);
    note(out, "stateful", ops[i], status, &stateful, 1);
  }
  fclose(out);
  TF_SetStatus(status, TF_ABORTED, "nothing to change");
}

/* As Intel's and AMD's plugins do, after Python has shut down. */
__attribute__((destructor)) static void clean_up(void) {
  TF_DeleteGraphProperties(earlier);
  TF_DeleteFunctionLibraryDefinition(library);
}

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* status) {
  params->device_type = "CPU";
  params->optimizer->optimize_func = optimize;
}

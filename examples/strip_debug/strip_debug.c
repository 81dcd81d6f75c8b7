/* A graph plugin that turns CheckNumerics and StopGradient nodes into Identity.
 *
 * Nodes that the user fetches, or that the host wants preserved, stay as they are. Every other
 * byte of the graph is copied, so fields that this file has never heard of survive. */
#include <stdlib.h>
#include <tfhost/graph.h>

#include "wire.h"

/* Field numbers of GraphDef, of NodeDef, and of an entry in a map. */
enum { GRAPH_NODE = 1, NODE_NAME = 1, NODE_OP = 2, NODE_ATTR = 5, MAP_KEY = 1 };

typedef struct {
  int count;
  char** values;
  size_t* lengths;
  char* storage;
} Names;

typedef void MeasureList(const TF_GrapplerItem*, int*, size_t*, TF_Status*);
typedef void GetList(const TF_GrapplerItem*, char**, size_t*, int, void*, size_t, TF_Status*);

static bool out_of_memory(TF_Status* status) {
  TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
  return false;
}

/* The caller frees `names`, even after a failure. */
static bool get_names(const TF_GrapplerItem* item, MeasureList* measure, GetList* get, Names* names,
                      TF_Status* status) {
  size_t storage_size;
  measure(item, &names->count, &storage_size, status);
  if (TF_GetCode(status) != TF_OK) return false;
  if (names->count == 0) return true;
  names->values = calloc(names->count, sizeof names->values[0]);
  names->lengths = calloc(names->count, sizeof names->lengths[0]);
  names->storage = malloc(storage_size);
  if (!names->values || !names->lengths || !names->storage) return out_of_memory(status);
  get(item, names->values, names->lengths, names->count, names->storage, storage_size, status);
  return TF_GetCode(status) == TF_OK;
}

static void free_names(Names* names) {
  free(names->values);
  free(names->lengths);
  free(names->storage);
}

static bool names_node(const Names* names, Bytes node_name) {
  for (int i = 0; i < names->count; i++) {
    Bytes name = {names->values[i], names->lengths[i]};
    const char* port = memchr(name.data, ':', name.size); /* A fetch may be "node:0". */
    if (port != NULL) name.size = port - name.data;
    if (bytes_equal(name, node_name)) return true;
  }
  return false;
}

static bool should_strip(Bytes node, const Names* fetched, const Names* preserved) {
  Bytes op = find_field(node, NODE_OP);
  if (!bytes_equal(op, bytes_of("CheckNumerics")) && !bytes_equal(op, bytes_of("StopGradient"))) {
    return false;
  }
  Bytes name = find_field(node, NODE_NAME);
  return !names_node(fetched, name) && !names_node(preserved, name);
}

/* Writes `node` as an Identity, which has no "message" attribute. The result is shorter. */
static Bytes as_identity(Bytes node, char* output) {
  char* end = put_field(output, NODE_OP, bytes_of("Identity"));
  for (Field field; take_field(&node, &field);) {
    bool is_message = field.number == NODE_ATTR &&
                      bytes_equal(find_field(field.payload, MAP_KEY), bytes_of("message"));
    if (field.number != NODE_OP && !is_message) end = put_bytes(end, field.whole);
  }
  return (Bytes){output, end - output};
}

static void free_graph(void* data, size_t length) {
  (void)length;
  free(data);
}

static bool rewrite(Bytes graph, const Names* fetched, const Names* preserved, TF_Buffer* result,
                    TF_Status* status) {
  char* output = malloc(graph.size + 1); /* Nodes only shrink, and malloc(0) may be null. */
  if (output == NULL) return out_of_memory(status);
  char* end = output;
  for (Field field; take_field(&graph, &field);) {
    if (field.number != GRAPH_NODE || !should_strip(field.payload, fetched, preserved)) {
      end = put_bytes(end, field.whole);
      continue;
    }
    char* node = malloc(field.payload.size);
    if (node == NULL) {
      free(output);
      return out_of_memory(status);
    }
    end = put_field(end, GRAPH_NODE, as_identity(field.payload, node));
    free(node);
  }
  if (graph.size > 0) {
    free(output);
    TF_SetStatus(status, TF_INVALID_ARGUMENT, "the input is not a GraphDef");
    return false;
  }
  *result = (TF_Buffer){output, end - output, free_graph};
  return true;
}

static void optimize(void* state, const TF_Buffer* graph, const TF_GrapplerItem* item,
                     TF_Buffer* optimized, TF_Status* status) {
  (void)state;
  Names fetched = {0}, preserved = {0};
  if (get_names(item, TF_GetFetchNodesListSize, TF_GetFetchNodesList, &fetched, status) &&
      get_names(item, TF_GetNodesToPreserveListSize, TF_GetNodesToPreserveList, &preserved,
                status) &&
      rewrite((Bytes){graph->data, graph->length}, &fetched, &preserved, optimized, status)) {
    TF_SetStatus(status, TF_OK, "");
  }
  free_names(&fetched);
  free_names(&preserved);
}

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* status) {
  params->struct_size = TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE;
  params->optimizer_configs->struct_size = TP_OPTIMIZER_CONFIGS_STRUCT_SIZE;
  params->optimizer->struct_size = TP_OPTIMIZER_STRUCT_SIZE;
  params->device_type = "CPU";
  params->optimizer->optimize_func = optimize;
  TF_SetStatus(status, TF_OK, "");
}

/* A graph plugin that copies its input. Tests break its registration with -DFAULT='statements',
 * and its result (`data`, `optimized`, `status`) with -DEDIT='statements'. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <tfhost/graph.h>
#include <unistd.h>

#ifndef FAULT
#define FAULT
#endif
#ifndef EDIT
#define EDIT
#endif

/* Overwrites each `from` with `to`, which has the same length. */
static void replace(TF_Buffer* graph, const char* from, const char* to) {
  for (char* at; (at = memmem(graph->data, graph->length, from, strlen(from)));) {
    memcpy(at, to, strlen(from));
  }
}

static void release(void* data, size_t length) { free(data); }

static void optimize(void* state, const TF_Buffer* graph, const TF_GrapplerItem* item,
                     TF_Buffer* optimized, TF_Status* status) {
  char* data = memcpy(malloc(graph->length + 1), graph->data, graph->length);
  *optimized = (TF_Buffer){data, graph->length, release};
  EDIT;
}

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* status) {
  params->device_type = "CPU";
  params->optimizer->optimize_func = optimize;
  FAULT;
}

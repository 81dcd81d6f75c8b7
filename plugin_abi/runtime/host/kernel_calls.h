/* How the host loads kernel plugins, makes their kernels, and runs them. */
#ifndef TFHOST_RUNTIME_HOST_KERNEL_CALLS_H_
#define TFHOST_RUNTIME_HOST_KERNEL_CALLS_H_

#include "tfhost/kernels.h"
#include "tfhost/ops.h"

TFHOST_BEGIN_C

/* --- Registration --- */

/* `list_ops` serves TF_GetAllOpList during the call. */
TF_CAPI_EXPORT void tfhost_init_kernels(void (*entry)(void), TF_Buffer* (*list_ops)(void),
                                        TF_Status* status);

/* Each returns a registered builder that it has not returned before, or null. They last for ever.
 */
TF_CAPI_EXPORT const TF_KernelBuilder* tfhost_next_kernel(void);
TF_CAPI_EXPORT const TF_OpDefinitionBuilder* tfhost_next_op(void);

/* Null-terminated "key=value" items. See tfhost/plugins/kernels/registration.py. */
TF_CAPI_EXPORT TF_Buffer* tfhost_describe_kernel(const TF_KernelBuilder* builder);
TF_CAPI_EXPORT TF_Buffer* tfhost_describe_op(const TF_OpDefinitionBuilder* builder);

/* --- Nodes --- */

/* `types` has the inputs' types and then the outputs'. `arguments` is like "x values:3;y", for an
 * input, a list of three and an output. */
TF_CAPI_EXPORT TF_OpKernelConstruction* tfhost_new_node(const char* node_def, size_t size,
                                                        const int* types, int num_inputs,
                                                        int num_outputs, const char* arguments,
                                                        int producer);
/* Adds a tensor attribute without a copy, and takes the handle. */
TF_CAPI_EXPORT void tfhost_node_add_tensor(TF_OpKernelConstruction* node, const char* name,
                                           TF_Tensor* tensor);
TF_CAPI_EXPORT void tfhost_delete_node(TF_OpKernelConstruction* node);

/* `shapes` has each input's rank and then its dimensions, with -1 for what is unknown. The result
 * has the outputs' in the same way, as int64_t. */
TF_CAPI_EXPORT TF_Buffer* tfhost_infer_shapes(const TF_OpDefinitionBuilder* op,
                                              TF_OpKernelConstruction* node, const int64_t* shapes,
                                              TF_Status* status);

/* --- Kernels and programs. Each keeps alive what it is made from. --- */

/* What the programs of a session share: arenas, and a number of threads (0 for the default). */
typedef struct TFHost_Executor TFHost_Executor;
typedef struct TFHost_Kernel TFHost_Kernel;
typedef struct TFHost_Program TFHost_Program;

TF_CAPI_EXPORT TFHost_Executor* tfhost_new_executor(int threads);
TF_CAPI_EXPORT void tfhost_delete_executor(TFHost_Executor* executor);

/* Null on failure. `library` is for messages. */
TF_CAPI_EXPORT TFHost_Kernel* tfhost_new_kernel(TFHost_Executor* executor,
                                                const TF_KernelBuilder* builder,
                                                const char* library, TF_OpKernelConstruction* node,
                                                TF_Status* status);
/* The runtime's own kernel for an op on tensor lists or variables, or null. */
TF_CAPI_EXPORT TFHost_Kernel* tfhost_new_built_in(TF_OpKernelConstruction* node);

#define TFHOST_MAX_CALL_DEPTH 100
typedef enum TFHost_Control { TFHOST_CALL, TFHOST_IF, TFHOST_CASE, TFHOST_WHILE } TFHost_Control;

/* `functions` has the one to call, the branches in order, or the condition and the body.
   A loop may have a third, which runs before its first iteration and gives the body more inputs. */
TF_CAPI_EXPORT TFHost_Kernel* tfhost_new_control(TF_OpKernelConstruction* node,
                                                 TFHost_Control control, TFHost_Program** functions,
                                                 int num_functions);
/* A kernel that hands `function` to TFHost_Host.call. The caller keeps the function alive. */
TF_CAPI_EXPORT TFHost_Kernel* tfhost_new_host_kernel(TF_OpKernelConstruction* node, void* function);
TF_CAPI_EXPORT void tfhost_delete_kernel(TFHost_Kernel* kernel);

/* Values are numbered: the inputs, the constants, then each kernel's outputs in turn. `operands`
 * has each kernel's inputs in turn, and then the results. Takes the constants' handles. */
TF_CAPI_EXPORT TFHost_Program* tfhost_new_program(TFHost_Executor* executor, int num_inputs,
                                                  TF_Tensor** constants, int num_constants,
                                                  TFHost_Kernel** kernels, int num_kernels,
                                                  const int* operands, int num_results);
TF_CAPI_EXPORT void tfhost_delete_program(TFHost_Program* program);

typedef struct TFHost_HostCall {
  void* function;
  TF_Tensor** inputs; /* Borrowed. */
  int num_inputs;
  const TF_DataType* output_types;
  int num_outputs;
} TFHost_HostCall;

/* Sets an output of a host call, and takes the handle. */
TF_CAPI_EXPORT void tfhost_give_output(TF_OpKernelContext* context, int index, TF_Tensor* tensor);

/* What one run needs of the host. Times are nanoseconds of the monotonic clock. */
typedef struct TFHost_Host {
  void* data;
  /* Gives every output, or fails the status. */
  void (*call)(void* data, const TFHost_HostCall* call, TF_OpKernelContext* context,
               TF_Status* status);
  /* Asked between kernels, now and then and at the deadline. True ends the run as TF_CANCELLED. */
  bool (*is_stopped)(void* data);
  /* Optional. The names last with the program. */
  void (*record)(void* data, const char* node, const char* op, int64_t start, int64_t end);
  int64_t deadline;
  int64_t max_iterations; /* Of one loop. */
  int threads;            /* For a program without a number of its own; 0 for the default. */
} TFHost_Host;

/* Takes the inputs' handles, and on success gives a new one for each result. A failure has the
 * payloads "node", "op" and "library", and "breach" if a plugin broke the ABI's contract. */
TF_CAPI_EXPORT void tfhost_run_program(TFHost_Program* program, TF_Tensor** inputs,
                                       TF_Tensor** results, const TFHost_Host* host,
                                       TF_Status* status);

TFHOST_END_C

#endif /* TFHOST_RUNTIME_HOST_KERNEL_CALLS_H_ */

/* What the host shares with the executor beyond arrays: its own objects, lists, variables and
 * tables. */
#ifndef TFHOST_RUNTIME_HOST_VALUES_H_
#define TFHOST_RUNTIME_HOST_VALUES_H_

#include "tfhost/tensor.h"

TFHOST_BEGIN_C

/* Another handle on the same value. */
TF_CAPI_EXPORT TF_Tensor* tfhost_share_tensor(const TF_Tensor* tensor);

/* --- The host's objects --- */

typedef void (*TFHost_Deallocator)(void* data, size_t length, void* arg);

/* TF_NewTensor without the copy of unaligned data. */
TF_CAPI_EXPORT TF_Tensor* tfhost_wrap_tensor(TF_DataType dtype, const int64_t* dims, int num_dims,
                                             void* data, size_t length,
                                             TFHost_Deallocator deallocator, void* arg);

/* A scalar that stands for an object. `data` is its TFHost_Variable or TFHost_Table, or null. */
TF_CAPI_EXPORT TF_Tensor* tfhost_new_handle(TF_DataType dtype, void* data,
                                            TFHost_Deallocator deallocator, void* arg);
/* The `arg` of a tensor that one of these made with this deallocator, or else null. */
TF_CAPI_EXPORT void* tfhost_deallocator_arg(const TF_Tensor* tensor,
                                            TFHost_Deallocator deallocator);

/* --- Tensor lists --- */

typedef struct TFHost_ListHeader {
  TF_DataType dtype;
  int rank; /* Of an item, or -1. A dimension may be -1 too. */
  const int64_t* dims;
  int64_t capacity; /* Or -1. */
  int64_t length;
} TFHost_ListHeader;

/* A list whose items are not set yet, or null if it is too long. */
TF_CAPI_EXPORT TF_Tensor* tfhost_new_list(const TFHost_ListHeader* header);
/* Takes the item's handle. */
TF_CAPI_EXPORT void tfhost_set_list_item(TF_Tensor* list, int64_t index, TF_Tensor* item);
/* Whether the tensor is a list. `dims` lasts as long as it does. */
TF_CAPI_EXPORT bool tfhost_list_header(const TF_Tensor* list, TFHost_ListHeader* header);
/* A new handle, or null for an item that was never set. */
TF_CAPI_EXPORT TF_Tensor* tfhost_list_item(const TF_Tensor* list, int64_t index);

/* --- Mutexes that are safe across a fork --- */

typedef struct TFHost_Mutex TFHost_Mutex;

TF_CAPI_EXPORT TFHost_Mutex* tfhost_new_mutex(void);
TF_CAPI_EXPORT void tfhost_delete_mutex(TFHost_Mutex* mutex);
TF_CAPI_EXPORT void tfhost_lock(TFHost_Mutex* mutex);
TF_CAPI_EXPORT bool tfhost_try_lock(TFHost_Mutex* mutex);
TF_CAPI_EXPORT void tfhost_unlock(TFHost_Mutex* mutex);
/* Call the first without the GIL, which the holder of a mutex may need in order to finish. */
TF_CAPI_EXPORT void tfhost_before_fork(void);
TF_CAPI_EXPORT void tfhost_after_fork(void);

/* --- Variables. Hold the mutex to read or change the value. --- */

typedef struct TFHost_Variable TFHost_Variable;

/* `mutex` must outlive the variable. `name` is quoted already, for messages. */
TF_CAPI_EXPORT TFHost_Variable* tfhost_new_variable(const char* name, TF_DataType dtype,
                                                    TFHost_Mutex* mutex);
TF_CAPI_EXPORT void tfhost_delete_variable(TFHost_Variable* variable);
/* Grows with each change. */
TF_CAPI_EXPORT int64_t tfhost_variable_version(const TFHost_Variable* variable);
/* A new handle, or null if there is no value. No later change shows through it. */
TF_CAPI_EXPORT TF_Tensor* tfhost_variable_value(TFHost_Variable* variable);
/* The same, for memory that no reader has: write to it, and delete the handle before unlocking.
 * Null if memory ran out. */
TF_CAPI_EXPORT TF_Tensor* tfhost_variable_value_to_change(TFHost_Variable* variable);
/* Copies or shares `value`. Null leaves the variable without one. False if memory ran out. */
TF_CAPI_EXPORT bool tfhost_assign_variable(TFHost_Variable* variable, const TF_Tensor* value,
                                           bool copies);

/* --- Lookup tables. Hold the mutex, and pass tensors of the table's types. --- */

typedef struct TFHost_Table TFHost_Table;

/* `mutex` must outlive the table, whose values have the shape `dims`. A static table has no
 * contents until it is given some, and never changes afterwards. */
TF_CAPI_EXPORT TFHost_Table* tfhost_new_table(TF_DataType key_dtype, TF_DataType value_dtype,
                                              const int64_t* dims, int rank, bool is_static,
                                              TFHost_Mutex* mutex);
TF_CAPI_EXPORT void tfhost_delete_table(TFHost_Table* table);
TF_CAPI_EXPORT int64_t tfhost_table_size(const TFHost_Table* table);
/* Gives `table` the contents of `source`, unless it is static and has some. Says whether it did. */
TF_CAPI_EXPORT bool tfhost_table_take(TFHost_Table* table, TFHost_Table* source);

typedef enum TFHost_TableOp {
  TFHOST_TABLE_FIND,   /* From keys and a default, to values. */
  TFHOST_TABLE_INSERT, /* Keys and values. */
  TFHOST_TABLE_REMOVE, /* Keys. */
  TFHOST_TABLE_KEYS,   /* To all keys. */
  TFHOST_TABLE_VALUES  /* To all values, in the order of their keys. */
} TFHost_TableOp;

/* A new handle, or null if the op has no result or fails. An input that it lacks is null. */
TF_CAPI_EXPORT TF_Tensor* tfhost_use_table(TFHost_Table* table, TFHost_TableOp op,
                                           const TF_Tensor* keys, const TF_Tensor* values,
                                           TF_Status* status);

TFHOST_END_C

#endif /* TFHOST_RUNTIME_HOST_VALUES_H_ */

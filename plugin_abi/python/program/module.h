/* What the files of tfhost._program share. Every function needs the GIL. */
#ifndef TFHOST_PYTHON_PROGRAM_MODULE_H_
#define TFHOST_PYTHON_PROGRAM_MODULE_H_

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>

#include "host/kernel_calls.h"
#include "host/values.h"

#define MAX_RANK 64 /* NumPy's limit. */

extern PyType_Spec memory_spec, lock_spec, table_spec, variable_spec;
extern PyTypeObject *memory_type, *lock_type, *table_type, *variable_type;

/* The last step of a type's deallocator. */
void free_object(void* object);

bool init_values(void);
/* Both return null with an exception set. The first shares the value's memory if it is dense;
 * with a type that has no size, such as 0, it gives a handle that stands for the object. */
TF_Tensor* to_tensor(PyObject* value, TF_DataType dtype);
/* Takes the handle. Memory that anything else can reach gives a read-only array. */
PyObject* to_value(TF_Tensor* tensor);
/* Takes the handle, of numbers. */
PyObject* to_array(TF_Tensor* tensor, bool writable);
/* Lets go of the objects whose tensors have been deleted. */
void return_loans(void);

typedef struct {
  PyObject ob_base;
  TFHost_Mutex* mutex;
} Lock;

/* Waits without the GIL, which the holder may need. */
void acquire(Lock* lock);

/* Null if the object is not of that type. */
TFHost_Variable* variable_in(PyObject* object);
TFHost_Table* table_in(PyObject* object);

/* Null with an exception set. */
PyObject* import_from(const char* module_name, const char* name);

#endif /* TFHOST_PYTHON_PROGRAM_MODULE_H_ */

/* tfhost._program: runs a program of native kernels on NumPy arrays, with no copies either way.
 *
 * Through cffi each array would cost microseconds, which is all that a small model takes. See
 * _program.pyi for the interface. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "host/kernel_calls.h"

#define MAX_RANK 64 /* NumPy's limit. */

static PyObject *ndarray_type, *new_array, *dtype_name, *raise_if_cancelled;

/* --- From arrays to tensors --- */

/* A tensor may be deleted on any thread, or after Python has shut down. So its array is only put
 * on this list, which is emptied whenever this module holds the GIL. */
typedef struct Loan {
  Py_buffer view;
  struct Loan* next;
} Loan;

static Loan* ended_loans;

static void end_loan(void* Py_UNUSED(data), size_t Py_UNUSED(length), void* arg) {
  Loan* loan = arg;
  loan->next = __atomic_load_n(&ended_loans, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(&ended_loans, &loan->next, loan, true, __ATOMIC_RELEASE,
                                      __ATOMIC_RELAXED)) {
  }
}

static void return_arrays(void) {
  for (Loan *loan = __atomic_exchange_n(&ended_loans, NULL, __ATOMIC_ACQUIRE), *next; loan;
       loan = next) {
    next = loan->next;
    PyBuffer_Release(&loan->view);
    PyMem_Free(loan);
  }
}

/* Fills in a dense, row-major view with aligned elements, of a copy if need be. */
static int view_densely(PyObject* value, PyObject* dtype, Py_buffer* view) {
  if (Py_IS_TYPE(value, (PyTypeObject*)ndarray_type)) {
    PyObject* actual = PyObject_GetAttr(value, dtype_name);
    int matches = actual ? PyObject_RichCompareBool(actual, dtype, Py_EQ) : -1;
    Py_XDECREF(actual);
    if (matches < 0 || (matches && PyObject_GetBuffer(value, view, PyBUF_STRIDES) < 0)) return -1;
    if (matches) {
      if (PyBuffer_IsContiguous(view, 'C') && (uintptr_t)view->buf % view->itemsize == 0) return 0;
      PyBuffer_Release(view);
    }
  }
  PyObject* args = PyTuple_Pack(2, value, dtype);
  PyObject* keywords = args ? Py_BuildValue("{ss}", "order", "C") : NULL;
  PyObject* copy = keywords ? PyObject_Call(new_array, args, keywords) : NULL;
  int result = copy ? PyObject_GetBuffer(copy, view, PyBUF_STRIDES) : -1;
  Py_XDECREF(args);
  Py_XDECREF(keywords);
  Py_XDECREF(copy);
  return result;
}

static TF_Tensor* copy_strings(const Py_buffer* view, const int64_t* dims) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_STRING, dims, view->ndim, 0);
  if (tensor == NULL) return (TF_Tensor*)PyErr_NoMemory();
  for (int64_t i = 0; i < TF_TensorElementCount(tensor); ++i) {
    char* bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(((PyObject**)view->buf)[i], &bytes, &size) < 0) {
      TF_DeleteTensor(tensor);
      return NULL;
    }
    TF_StringCopy((TF_TString*)TF_TensorData(tensor) + i, bytes, size);
  }
  return tensor;
}

typedef struct {
  PyObject ob_base;
  TF_Tensor* tensor;
  bool writable;
} Memory;

static PyTypeObject memory_type;

static TF_Tensor* to_tensor(PyObject* value, TF_DataType number, PyObject* dtype) {
  if (number == TF_VARIANT) {
    if (Py_IS_TYPE(value, &memory_type) && TF_TensorType(((Memory*)value)->tensor) == TF_VARIANT) {
      return tfhost_share_tensor(((Memory*)value)->tensor);
    }
    return (TF_Tensor*)PyErr_Format(PyExc_TypeError, "its input is not a tensor list");
  }
  Loan* loan = PyMem_Malloc(sizeof(Loan));
  if (loan == NULL) return (TF_Tensor*)PyErr_NoMemory();
  if (view_densely(value, dtype, &loan->view) < 0) {
    PyMem_Free(loan);
    return NULL;
  }
  const Py_buffer* view = &loan->view;
  int64_t dims[MAX_RANK];
  for (int axis = 0; axis < view->ndim; ++axis) dims[axis] = view->shape[axis];
  if (number == TF_STRING) {
    TF_Tensor* strings = copy_strings(view, dims);
    end_loan(NULL, 0, loan);
    return strings;
  }
  TF_Tensor* tensor = TF_NewTensor(number, dims, view->ndim, view->buf, view->len, end_loan, loan);
  return tensor ? tensor : (TF_Tensor*)PyErr_NoMemory();
}

/* --- From tensors to arrays --- */

static void memory_dealloc(Memory* self) {
  TF_DeleteTensor(self->tensor);
  PyObject_Free(self);
  return_arrays();
}

static int memory_get_buffer(Memory* self, Py_buffer* view, int flags) {
  static char nothing;
  void* data = TF_TensorData(self->tensor);
  return PyBuffer_FillInfo(view, (PyObject*)self, data ? data : &nothing,
                           TF_TensorByteSize(self->tensor), !self->writable, flags);
}

static PyTypeObject memory_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tfhost._program.Memory",
    .tp_basicsize = sizeof(Memory),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)memory_dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = (getbufferproc)memory_get_buffer},
};

static PyObject* to_strings(const TF_Tensor* tensor, PyObject* shape, PyObject* dtype) {
  PyObject* array = PyObject_CallFunctionObjArgs(ndarray_type, shape, dtype, NULL);
  Py_buffer view;
  if (array == NULL || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) < 0) {
    Py_XDECREF(array);
    return NULL;
  }
  for (int64_t i = 0; array != NULL && i < TF_TensorElementCount(tensor); ++i) {
    const TF_TString* string = (TF_TString*)TF_TensorData(tensor) + i;
    PyObject* item =
        PyBytes_FromStringAndSize(TF_StringGetDataPointer(string), TF_StringGetSize(string));
    Py_XSETREF(((PyObject**)view.buf)[i], item);
    if (item == NULL) Py_CLEAR(array);
  }
  PyBuffer_Release(&view);
  return array;
}

/* Takes the handle. Memory that anything else can reach gives a read-only array. */
static PyObject* to_value(TF_Tensor* tensor, PyObject* dtype) {
  Memory* memory = PyObject_New(Memory, &memory_type);
  if (memory == NULL) {
    TF_DeleteTensor(tensor);
    return NULL;
  }
  memory->tensor = tensor;
  memory->writable = TF_TensorMaybeMove(tensor) != NULL;
  if (TF_TensorType(tensor) == TF_VARIANT) return (PyObject*)memory;
  PyObject* shape = PyTuple_New(TF_NumDims(tensor));
  for (int axis = 0; shape != NULL && axis < TF_NumDims(tensor); ++axis) {
    PyObject* size = PyLong_FromLongLong(TF_Dim(tensor, axis));
    PyTuple_SET_ITEM(shape, axis, size);
    if (size == NULL) Py_CLEAR(shape);
  }
  PyObject* array = NULL;
  if (shape != NULL) {
    array = TF_TensorType(tensor) == TF_STRING
                ? to_strings(tensor, shape, dtype)
                : PyObject_CallFunctionObjArgs(ndarray_type, shape, dtype, memory, NULL);
  }
  Py_XDECREF(shape);
  Py_DECREF(memory);
  return array;
}

/* --- Running --- */

typedef struct {
  const char *node, *op;
  int64_t start, end;
} Event;

typedef struct {
  PyThreadState* thread;
  Event* events;
  size_t count, capacity;
} Watch;

static bool is_interrupted(void* data) {
  Watch* watch = data;
  PyEval_RestoreThread(watch->thread);
  PyObject* none = PyErr_CheckSignals() < 0 ? NULL : PyObject_CallNoArgs(raise_if_cancelled);
  const bool interrupted = none == NULL;
  Py_XDECREF(none);
  watch->thread = PyEval_SaveThread();
  return interrupted;
}

static void record(void* data, const char* node, const char* op, int64_t start, int64_t end) {
  Watch* watch = data;
  if (watch->count == watch->capacity) {
    Event* more = PyMem_RawRealloc(watch->events, (2 * watch->capacity + 64) * sizeof(Event));
    if (more == NULL) return;
    watch->events = more;
    watch->capacity = 2 * watch->capacity + 64;
  }
  watch->events[watch->count++] = (Event){node, op, start, end};
}

static void report_events(Watch* watch, PyObject* recorder) {
  for (const Event* e = watch->events; watch->count > 0 && !PyErr_Occurred(); --watch->count, ++e) {
    Py_XDECREF(PyObject_CallFunction(recorder, "ssLL", e->node, e->op, (long long)e->start,
                                     (long long)e->end));
  }
  PyMem_RawFree(watch->events);
}

typedef struct {
  PyObject ob_base;
  TFHost_Program* program;
  PyObject *owner, *input_types, *result_types, *explain, *recorder;
} Runner;

static TF_DataType number_of(PyObject* type) { return PyLong_AsLong(PyTuple_GET_ITEM(type, 0)); }

static PyObject* dtype_of(PyObject* type) { return PyTuple_GET_ITEM(type, 1); }

static bool convert_inputs(Runner* self, PyObject* args, TF_Tensor** inputs) {
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); ++i) {
    PyObject* type = PyTuple_GET_ITEM(self->input_types, i);
    inputs[i] = to_tensor(PyTuple_GET_ITEM(args, i), number_of(type), dtype_of(type));
    if (inputs[i] == NULL) {
      while (i > 0) TF_DeleteTensor(inputs[--i]);
      return false;
    }
  }
  return true;
}

static PyObject* convert_results(Runner* self, TF_Tensor** results) {
  const Py_ssize_t count = PyTuple_GET_SIZE(self->result_types);
  PyObject* values = PyList_New(count);
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (values == NULL) {
      TF_DeleteTensor(results[i]);
      continue;
    }
    PyObject* value = to_value(results[i], dtype_of(PyTuple_GET_ITEM(self->result_types, i)));
    PyList_SET_ITEM(values, i, value);
    if (value == NULL) Py_CLEAR(values);
  }
  return values;
}

static PyObject* run(Runner* self, TF_Tensor** inputs, TF_Tensor** results) {
  TF_Status* status = TF_NewStatus();
  Watch watch = {PyEval_SaveThread(), NULL, 0, 0};
  const TFHost_Observer observer = {&watch, is_interrupted,
                                    self->recorder == Py_None ? NULL : record};
  tfhost_run_program(self->program, inputs, results, &observer, status);
  PyEval_RestoreThread(watch.thread);

  PyObject* values = TF_GetCode(status) == TF_OK ? convert_results(self, results) : NULL;
  report_events(&watch, self->recorder);
  if (values == NULL && !PyErr_Occurred()) {
    PyObject* error = PyObject_CallFunction(self->explain, "N", PyLong_FromVoidPtr(status));
    if (error != NULL) PyErr_SetObject((PyObject*)Py_TYPE(error), error);
    Py_XDECREF(error);
  }
  TF_DeleteStatus(status);
  if (PyErr_Occurred()) Py_CLEAR(values);
  return values;
}

static PyObject* runner_call(Runner* self, PyObject* args, PyObject* Py_UNUSED(keywords)) {
  const Py_ssize_t count = PyTuple_GET_SIZE(self->input_types);
  if (PyTuple_GET_SIZE(args) != count) {
    return PyErr_Format(PyExc_TypeError, "the program takes %zd inputs", count);
  }
  TF_Tensor** tensors = PyMem_New(TF_Tensor*, count + PyTuple_GET_SIZE(self->result_types));
  if (tensors == NULL) return PyErr_NoMemory();
  PyObject* values =
      convert_inputs(self, args, tensors) ? run(self, tensors, tensors + count) : NULL;
  PyMem_Free(tensors);
  return_arrays();
  return values;
}

static PyObject* runner_new(PyTypeObject* type, PyObject* args, PyObject* Py_UNUSED(keywords)) {
  unsigned long long address;
  PyObject *owner, *inputs, *results, *explain, *recorder;
  if (!PyArg_ParseTuple(args, "KOO!O!OO", &address, &owner, &PyTuple_Type, &inputs, &PyTuple_Type,
                        &results, &explain, &recorder)) {
    return NULL;
  }
  Runner* self = PyObject_New(Runner, type);
  if (self == NULL) return NULL;
  self->program = (TFHost_Program*)(uintptr_t)address;
  self->owner = Py_NewRef(owner);
  self->input_types = Py_NewRef(inputs);
  self->result_types = Py_NewRef(results);
  self->explain = Py_NewRef(explain);
  self->recorder = Py_NewRef(recorder);
  return (PyObject*)self;
}

static void runner_dealloc(Runner* self) {
  Py_DECREF(self->owner);
  Py_DECREF(self->input_types);
  Py_DECREF(self->result_types);
  Py_DECREF(self->explain);
  Py_DECREF(self->recorder);
  PyObject_Free(self);
  return_arrays();
}

static PyTypeObject runner_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tfhost._program.Runner",
    .tp_basicsize = sizeof(Runner),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = runner_new,
    .tp_dealloc = (destructor)runner_dealloc,
    .tp_call = (ternaryfunc)runner_call,
};

/* --- The module --- */

static PyObject* lend(PyObject* Py_UNUSED(module), PyObject* args) {
  PyObject *value, *dtype;
  int number;
  if (!PyArg_ParseTuple(args, "O(iO)", &value, &number, &dtype)) return NULL;
  TF_Tensor* tensor = to_tensor(value, number, dtype);
  return tensor ? PyLong_FromVoidPtr(tensor) : NULL;
}

static PyObject* reclaim(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(args)) {
  return_arrays();
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"lend", lend, METH_VARARGS, NULL},
    {"reclaim", reclaim, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tfhost._program", .m_size = -1,
                                 .m_methods = functions};

static PyObject* import_from(const char* module_name, const char* name) {
  PyObject* module = PyErr_Occurred() ? NULL : PyImport_ImportModule(module_name);
  PyObject* found = module ? PyObject_GetAttrString(module, name) : NULL;
  Py_XDECREF(module);
  return found;
}

PyMODINIT_FUNC PyInit__program(void) {
  ndarray_type = import_from("numpy", "ndarray");
  new_array = import_from("numpy", "array");
  raise_if_cancelled = import_from("tfhost.ops.core.cancellation", "raise_if_cancelled");
  dtype_name = raise_if_cancelled ? PyUnicode_InternFromString("dtype") : NULL;
  PyObject* module = dtype_name ? PyModule_Create(&definition) : NULL;
  if (module != NULL &&
      (PyModule_AddType(module, &memory_type) < 0 || PyModule_AddType(module, &runner_type) < 0)) {
    Py_CLEAR(module);
  }
  return module;
}

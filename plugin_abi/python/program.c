/* tfhost._program: runs the executor's programs, and the NumPy kernels that they call back.
 *
 * Through cffi each array would cost microseconds, which is all that a small model takes. See
 * _program.pyi for the interface. */
#include "program/module.h"

PyTypeObject *memory_type, *lock_type, *table_type, *variable_type;
static PyTypeObject* runner_type;
static PyObject *current_limits, *limits_name, *raise_if_stopped;

/* --- What a run asks of Python --- */

typedef struct {
  const char *node, *op;
  int64_t start, end;
} Event;

typedef struct {
  PyThreadState* thread; /* Saved while the run does not have the GIL. */
  Event* events;
  size_t count, capacity;
} RunState;

/* Its exception stays set, and is raised when the run has ended. */
static bool is_stopped(void* data) {
  RunState* run = data;
  PyEval_RestoreThread(run->thread);
  PyObject* none = PyErr_CheckSignals() < 0 ? NULL : PyObject_CallNoArgs(raise_if_stopped);
  const bool stopped = none == NULL;
  Py_XDECREF(none);
  run->thread = PyEval_SaveThread();
  return stopped;
}

/* Replaces the exception with the one that `explain` raises for it, which names the node. */
static void explain_exception(PyObject* explain) {
  if (explain == Py_None || !PyErr_ExceptionMatches(PyExc_Exception)) return;
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback != NULL) PyException_SetTraceback(error, traceback);
  Py_XDECREF(PyObject_CallFunctionObjArgs(explain, error, NULL));
  Py_XDECREF(type);
  Py_XDECREF(error);
  Py_XDECREF(traceback);
}

/* The call's `function` is a pair: what to call, and what explains its exceptions. */
static PyObject* call_on_inputs(const TFHost_HostCall* call) {
  PyObject* args = PyTuple_New(call->num_inputs);
  for (int i = 0; args != NULL && i < call->num_inputs; ++i) {
    PyObject* value = to_value(tfhost_share_tensor(call->inputs[i]));
    PyTuple_SetItem(args, i, value);
    if (value == NULL) Py_CLEAR(args);
  }
  PyObject* outputs = args ? PyObject_Call(PyTuple_GetItem(call->function, 0), args, NULL) : NULL;
  if (outputs == NULL) explain_exception(PyTuple_GetItem(call->function, 1));
  Py_XDECREF(args);
  return outputs;
}

static bool give_outputs(PyObject* outputs, const TFHost_HostCall* call,
                         TF_OpKernelContext* context) {
  PyObject* items = PySequence_Tuple(outputs);
  if (items != NULL && PyTuple_Size(items) != call->num_outputs) {
    PyErr_Format(PyExc_ValueError, "it must give %d outputs", call->num_outputs);
  }
  for (int i = 0; i < call->num_outputs && !PyErr_Occurred(); ++i) {
    TF_Tensor* tensor = to_tensor(PyTuple_GetItem(items, i), call->output_types[i]);
    if (tensor != NULL) tfhost_give_output(context, i, tensor);
  }
  Py_XDECREF(items);
  return !PyErr_Occurred();
}

/* Moves the exception into the status, to which the run adds the node. */
static void fail_with_exception(TF_Status* status) {
  const bool is_memory = PyErr_ExceptionMatches(PyExc_MemoryError);
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyObject* text = error ? PyObject_Str(error) : NULL;
  const char* message = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
  TF_SetStatus(status, is_memory ? TF_RESOURCE_EXHAUSTED : TF_INVALID_ARGUMENT,
               message ? message : "");
  PyErr_Clear();
  Py_XDECREF(text);
  Py_XDECREF(type);
  Py_XDECREF(error);
  Py_XDECREF(traceback);
}

static void call_python(void* data, const TFHost_HostCall* call, TF_OpKernelContext* context,
                        TF_Status* status) {
  RunState* run = data;
  PyEval_RestoreThread(run->thread);
  return_loans();
  PyObject* outputs = call_on_inputs(call);
  if (outputs == NULL) {
    TF_SetStatus(status, TF_CANCELLED, ""); /* The exception says it all, and stays set. */
  } else if (!give_outputs(outputs, call, context)) {
    fail_with_exception(status);
  }
  Py_XDECREF(outputs);
  run->thread = PyEval_SaveThread();
}

static void record(void* data, const char* node, const char* op, int64_t start, int64_t end) {
  RunState* run = data;
  if (run->count == run->capacity) {
    Event* more = realloc(run->events, (2 * run->capacity + 64) * sizeof(Event));
    if (more == NULL) return;
    run->events = more;
    run->capacity = 2 * run->capacity + 64;
  }
  run->events[run->count++] = (Event){node, op, start, end};
}

static void report_events(RunState* run, PyObject* recorder) {
  for (const Event* e = run->events; run->count > 0 && !PyErr_Occurred(); --run->count, ++e) {
    Py_XDECREF(PyObject_CallFunction(recorder, "ssLL", e->node, e->op, (long long)e->start,
                                     (long long)e->end));
  }
  free(run->events);
}

/* --- Runner --- */

typedef struct {
  PyObject ob_base;
  TFHost_Program* program;
  Py_ssize_t num_results;
  PyObject *owner, *input_types, *explain, *recorder;
} Runner;

static bool convert_inputs(Runner* self, PyObject* args, TF_Tensor** inputs) {
  for (Py_ssize_t i = 0; i < PyTuple_Size(args); ++i) {
    const TF_DataType dtype = PyLong_AsLong(PyTuple_GetItem(self->input_types, i));
    inputs[i] = to_tensor(PyTuple_GetItem(args, i), dtype);
    if (inputs[i] == NULL) {
      while (i > 0) TF_DeleteTensor(inputs[--i]);
      return false;
    }
  }
  return true;
}

static PyObject* convert_results(Runner* self, TF_Tensor** results) {
  PyObject* values = PyList_New(self->num_results);
  for (Py_ssize_t i = 0; i < self->num_results; ++i) {
    if (values == NULL) {
      TF_DeleteTensor(results[i]);
      continue;
    }
    PyObject* value = to_value(results[i]);
    PyList_SetItem(values, i, value);
    if (value == NULL) Py_CLEAR(values);
  }
  return values;
}

static bool read_limits(TFHost_Host* host) {
  PyObject* limits = PyObject_GetAttr(current_limits, limits_name);
  if (limits == NULL) return false;
  host->deadline = PyLong_AsLongLong(PyTuple_GetItem(limits, 0));
  host->max_iterations = PyLong_AsLongLong(PyTuple_GetItem(limits, 1));
  host->threads = (int)PyLong_AsLong(PyTuple_GetItem(limits, 2));
  Py_DECREF(limits);
  return !PyErr_Occurred();
}

static PyObject* run(Runner* self, PyObject* args, TF_Tensor** inputs, TF_Tensor** results) {
  RunState state = {NULL, NULL, 0, 0};
  TFHost_Host host = {.data = &state,
                      .call = call_python,
                      .is_stopped = is_stopped,
                      .record = self->recorder == Py_None ? NULL : record};
  if (!read_limits(&host) || !convert_inputs(self, args, inputs)) return NULL;
  TF_Status* status = TF_NewStatus();
  state.thread = PyEval_SaveThread();
  tfhost_run_program(self->program, inputs, results, &host, status);
  PyEval_RestoreThread(state.thread);

  PyObject* values = TF_GetCode(status) == TF_OK ? convert_results(self, results) : NULL;
  report_events(&state, self->recorder);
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
  const Py_ssize_t count = PyTuple_Size(self->input_types);
  if (PyTuple_Size(args) != count) {
    return PyErr_Format(PyExc_TypeError, "the program takes %zd inputs", count);
  }
  TF_Tensor** tensors = PyMem_New(TF_Tensor*, count + self->num_results);
  if (tensors == NULL) return PyErr_NoMemory();
  PyObject* values = run(self, args, tensors, tensors + count);
  PyMem_Free(tensors);
  return_loans();
  return values;
}

static PyObject* runner_new(PyTypeObject* type, PyObject* args, PyObject* Py_UNUSED(keywords)) {
  unsigned long long address;
  Py_ssize_t num_results;
  PyObject *owner, *inputs, *explain, *recorder;
  if (!PyArg_ParseTuple(args, "KOO!nOO", &address, &owner, &PyTuple_Type, &inputs, &num_results,
                        &explain, &recorder)) {
    return NULL;
  }
  Runner* self = PyObject_GC_New(Runner, type);
  if (self == NULL) return NULL;
  self->program = (TFHost_Program*)(uintptr_t)address;
  self->num_results = num_results;
  self->owner = Py_NewRef(owner);
  self->input_types = Py_NewRef(inputs);
  self->explain = Py_NewRef(explain);
  self->recorder = Py_NewRef(recorder);
  PyObject_GC_Track(self);
  return (PyObject*)self;
}

/* A function's NumPy kernels refer back to its runner, so the collector must see through it. */
static int runner_traverse(Runner* self, visitproc visit, void* arg) {
  Py_VISIT(runner_type);
  Py_VISIT(self->owner);
  Py_VISIT(self->recorder);
  return 0;
}

static void runner_dealloc(Runner* self) {
  PyObject_GC_UnTrack(self);
  Py_DECREF(self->owner);
  Py_DECREF(self->input_types);
  Py_DECREF(self->explain);
  Py_DECREF(self->recorder);
  free_object(self);
  return_loans();
}

static PyType_Slot runner_slots[] = {
    {Py_tp_new, runner_new},
    {Py_tp_traverse, runner_traverse},
    {Py_tp_dealloc, runner_dealloc},
    {Py_tp_call, runner_call},
    {0, NULL},
};

static PyType_Spec runner_spec = {"tfhost._program.Runner", sizeof(Runner), 0,
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, runner_slots};

/* --- The module --- */

static PyObject* lend(PyObject* Py_UNUSED(module), PyObject* args) {
  PyObject* value;
  int dtype;
  TF_Tensor* tensor = PyArg_ParseTuple(args, "Oi", &value, &dtype) ? to_tensor(value, dtype) : NULL;
  return tensor ? PyLong_FromVoidPtr(tensor) : NULL;
}

static PyObject* reclaim(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(args)) {
  return_loans();
  return Py_NewRef(Py_None);
}

static PyObject* before_fork(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(args)) {
  PyThreadState* thread = PyEval_SaveThread();
  tfhost_before_fork();
  PyEval_RestoreThread(thread);
  return Py_NewRef(Py_None);
}

static PyObject* after_fork(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(args)) {
  tfhost_after_fork();
  return Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"lend", lend, METH_VARARGS, NULL},
    {"reclaim", reclaim, METH_NOARGS, NULL},
    {"before_fork", before_fork, METH_NOARGS, NULL},
    {"after_fork", after_fork, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tfhost._program", .m_size = -1,
                                 .m_methods = functions};

void free_object(void* object) {
  PyTypeObject* type = Py_TYPE((PyObject*)object);
  ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
  Py_DECREF((PyObject*)type);
}

PyObject* import_from(const char* module_name, const char* name) {
  PyObject* module = PyErr_Occurred() ? NULL : PyImport_ImportModule(module_name);
  PyObject* found = module ? PyObject_GetAttrString(module, name) : NULL;
  Py_XDECREF(module);
  return found;
}

PyMODINIT_FUNC PyInit__program(void) {
  current_limits = import_from("tfhost.ops.core.cancellation", "current");
  raise_if_stopped = import_from("tfhost.ops.core.cancellation", "raise_if_cancelled");
  limits_name = init_values() ? PyUnicode_InternFromString("limits") : NULL;
  PyObject* module = limits_name ? PyModule_Create(&definition) : NULL;
  PyType_Spec* specs[] = {&memory_spec, &lock_spec, &table_spec, &variable_spec, &runner_spec};
  PyTypeObject** types[] = {&memory_type, &lock_type, &table_type, &variable_type, &runner_type};
  for (size_t i = 0; module != NULL && i < sizeof specs / sizeof *specs; ++i) {
    *types[i] = (PyTypeObject*)PyType_FromSpec(specs[i]);
    if (*types[i] == NULL || PyModule_AddType(module, *types[i]) < 0) Py_CLEAR(module);
  }
  return module;
}

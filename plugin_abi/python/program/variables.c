/* The types Lock and Variable. */
#include "module.h"

static PyObject* lock_new(PyTypeObject* type, PyObject* Py_UNUSED(args),
                          PyObject* Py_UNUSED(keywords)) {
  Lock* self = PyObject_New(Lock, type);
  if (self != NULL) self->mutex = tfhost_new_mutex();
  return (PyObject*)self;
}

static void lock_dealloc(Lock* self) {
  tfhost_delete_mutex(self->mutex);
  free_object(self);
}

void acquire(Lock* lock) {
  if (tfhost_try_lock(lock->mutex)) return;
  PyThreadState* thread = PyEval_SaveThread();
  tfhost_lock(lock->mutex);
  PyEval_RestoreThread(thread);
}

static PyObject* lock_enter(Lock* self, PyObject* Py_UNUSED(args)) {
  acquire(self);
  return Py_NewRef(Py_None);
}

static PyObject* lock_exit(Lock* self, PyObject* Py_UNUSED(args)) {
  tfhost_unlock(self->mutex);
  return Py_NewRef(Py_None);
}

static PyMethodDef lock_methods[] = {
    {"__enter__", (PyCFunction)lock_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)lock_exit, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot lock_slots[] = {
    {Py_tp_new, lock_new},
    {Py_tp_dealloc, lock_dealloc},
    {Py_tp_methods, lock_methods},
    {0, NULL},
};

PyType_Spec lock_spec = {"tfhost._program.Lock", sizeof(Lock), 0, Py_TPFLAGS_DEFAULT, lock_slots};

typedef struct {
  PyObject ob_base;
  Lock* lock;
  TFHost_Variable* variable;
  TF_DataType dtype;
} Variable;

TFHost_Variable* variable_in(PyObject* object) {
  return PyObject_TypeCheck(object, variable_type) ? ((Variable*)object)->variable : NULL;
}

static PyObject* variable_new(PyTypeObject* type, PyObject* args, PyObject* Py_UNUSED(keywords)) {
  const char* name;
  int dtype;
  if (!PyArg_ParseTuple(args, "si", &name, &dtype)) return NULL;
  Lock* lock = (Lock*)lock_new(lock_type, NULL, NULL);
  Variable* self = lock ? (Variable*)PyType_GenericAlloc(type, 0) : NULL;
  if (self == NULL) {
    Py_XDECREF((PyObject*)lock);
    return NULL;
  }
  self->lock = lock;
  self->dtype = dtype;
  self->variable = tfhost_new_variable(name, dtype, lock->mutex);
  return (PyObject*)self;
}

static void variable_dealloc(Variable* self) {
  tfhost_delete_variable(self->variable);
  Py_DECREF((PyObject*)self->lock);
  free_object(self);
  return_loans();
}

static PyObject* variable_get(Variable* self, PyObject* Py_UNUSED(args)) {
  acquire(self->lock);
  TF_Tensor* tensor = tfhost_variable_value(self->variable);
  PyObject* value = tensor ? to_value(tensor) : Py_NewRef(Py_None);
  tfhost_unlock(self->lock->mutex);
  return value;
}

static PyObject* variable_set(Variable* self, PyObject* args) {
  PyObject* value;
  int copies;
  if (!PyArg_ParseTuple(args, "Op", &value, &copies)) return NULL;
  TF_Tensor* tensor = value == Py_None ? NULL : to_tensor(value, self->dtype);
  if (PyErr_Occurred()) return NULL;
  acquire(self->lock);
  const bool succeeded = tfhost_assign_variable(self->variable, tensor, copies);
  tfhost_unlock(self->lock->mutex);
  TF_DeleteTensor(tensor);
  return_loans();
  return succeeded ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static PyObject* variable_get_to_change(Variable* self, PyObject* Py_UNUSED(args)) {
  return_loans(); /* One that has ended may hold an earlier read. */
  TF_Tensor* tensor = tfhost_variable_value_to_change(self->variable);
  return tensor ? to_array(tensor, true) : PyErr_NoMemory();
}

static PyObject* variable_lock(Variable* self, void* Py_UNUSED(closure)) {
  return Py_NewRef((PyObject*)self->lock);
}

static PyObject* variable_version(Variable* self, void* Py_UNUSED(closure)) {
  return PyLong_FromLongLong(tfhost_variable_version(self->variable));
}

static PyMethodDef variable_methods[] = {
    {"_get", (PyCFunction)variable_get, METH_NOARGS, NULL},
    {"_set", (PyCFunction)variable_set, METH_VARARGS, NULL},
    {"_get_to_change", (PyCFunction)variable_get_to_change, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef variable_properties[] = {
    {"lock", (getter)variable_lock, NULL, NULL, NULL},
    {"version", (getter)variable_version, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyType_Slot variable_slots[] = {
    {Py_tp_new, variable_new},
    {Py_tp_dealloc, variable_dealloc},
    {Py_tp_methods, variable_methods},
    {Py_tp_getset, variable_properties},
    {0, NULL},
};

PyType_Spec variable_spec = {"tfhost._program.Variable", sizeof(Variable), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, variable_slots};

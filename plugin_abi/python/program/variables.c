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
  PyObject_Free(self);
}

void acquire(Lock* lock) {
  if (tfhost_try_lock(lock->mutex)) return;
  PyThreadState* thread = PyEval_SaveThread();
  tfhost_lock(lock->mutex);
  PyEval_RestoreThread(thread);
}

static PyObject* lock_enter(Lock* self, PyObject* Py_UNUSED(args)) {
  acquire(self);
  Py_RETURN_NONE;
}

static PyObject* lock_exit(Lock* self, PyObject* Py_UNUSED(args)) {
  tfhost_unlock(self->mutex);
  Py_RETURN_NONE;
}

static PyMethodDef lock_methods[] = {
    {"__enter__", (PyCFunction)lock_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)lock_exit, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject lock_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tfhost._program.Lock",
    .tp_basicsize = sizeof(Lock),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = lock_new,
    .tp_dealloc = (destructor)lock_dealloc,
    .tp_methods = lock_methods,
};

typedef struct {
  PyObject ob_base;
  Lock* lock;
  TFHost_Variable* variable;
  TF_DataType dtype;
} Variable;

TFHost_Variable* variable_in(PyObject* object) {
  return PyObject_TypeCheck(object, &variable_type) ? ((Variable*)object)->variable : NULL;
}

static PyObject* variable_new(PyTypeObject* type, PyObject* args, PyObject* Py_UNUSED(keywords)) {
  const char* name;
  int dtype;
  if (!PyArg_ParseTuple(args, "si", &name, &dtype)) return NULL;
  Lock* lock = (Lock*)lock_new(&lock_type, NULL, NULL);
  Variable* self = lock ? (Variable*)type->tp_alloc(type, 0) : NULL;
  if (self == NULL) {
    Py_XDECREF(lock);
    return NULL;
  }
  self->lock = lock;
  self->dtype = dtype;
  self->variable = tfhost_new_variable(name, dtype, lock->mutex);
  return (PyObject*)self;
}

static void variable_dealloc(Variable* self) {
  tfhost_delete_variable(self->variable);
  Py_DECREF(self->lock);
  Py_TYPE(self)->tp_free(self);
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
  return Py_NewRef(self->lock);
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

PyTypeObject variable_type = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "tfhost._program.Variable",
    .tp_basicsize = sizeof(Variable),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = variable_new,
    .tp_dealloc = (destructor)variable_dealloc,
    .tp_methods = variable_methods,
    .tp_getset = variable_properties,
};

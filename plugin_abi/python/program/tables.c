/* The type Table. */
#include "module.h"

typedef struct {
  PyObject ob_base;
  Lock* lock;
  TFHost_Table* table;
  TF_DataType key_dtype, value_dtype;
} Table;

TFHost_Table* table_in(PyObject* object) {
  return PyObject_TypeCheck(object, table_type) ? ((Table*)object)->table : NULL;
}

static PyObject* table_new(PyTypeObject* type, PyObject* args, PyObject* Py_UNUSED(keywords)) {
  int key_dtype, value_dtype, is_static;
  PyObject* shape;
  if (!PyArg_ParseTuple(args, "iiO!p", &key_dtype, &value_dtype, &PyTuple_Type, &shape,
                        &is_static)) {
    return NULL;
  }
  int64_t dims[MAX_RANK];
  const Py_ssize_t rank = PyTuple_Size(shape);
  if (rank > MAX_RANK) return PyErr_Format(PyExc_ValueError, "the values have too many axes");
  for (int axis = 0; axis < rank; ++axis) {
    dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
  }
  Lock* lock = PyErr_Occurred() ? NULL : (Lock*)PyObject_CallNoArgs((PyObject*)lock_type);
  Table* self = lock ? (Table*)PyType_GenericAlloc(type, 0) : NULL;
  if (self == NULL) {
    Py_XDECREF((PyObject*)lock);
    return NULL;
  }
  self->lock = lock;
  self->key_dtype = key_dtype;
  self->value_dtype = value_dtype;
  self->table = tfhost_new_table(key_dtype, value_dtype, dims, rank, is_static, lock->mutex);
  return (PyObject*)self;
}

static void table_dealloc(Table* self) {
  tfhost_delete_table(self->table);
  Py_DECREF((PyObject*)self->lock);
  free_object(self);
}

static PyObject* raise_status(const TF_Status* status) {
  PyObject* make = import_from("tfhost.errors", "from_code");
  PyObject* error =
      make ? PyObject_CallFunction(make, "is", TF_GetCode(status), TF_Message(status)) : NULL;
  if (error != NULL) PyErr_SetObject((PyObject*)Py_TYPE(error), error);
  Py_XDECREF(make);
  Py_XDECREF(error);
  return NULL;
}

/* `format` takes the op's keys and values, or as many as it has. */
static PyObject* use(Table* self, TFHost_TableOp op, PyObject* args, const char* format) {
  PyObject *given_keys = NULL, *given_values = NULL, *value = NULL;
  if (!PyArg_ParseTuple(args, format, &given_keys, &given_values)) return NULL;
  TF_Tensor* keys = given_keys ? to_tensor(given_keys, self->key_dtype) : NULL;
  TF_Tensor* values = given_values && keys ? to_tensor(given_values, self->value_dtype) : NULL;
  if (!PyErr_Occurred()) {
    TF_Status* status = TF_NewStatus();
    acquire(self->lock);
    TF_Tensor* result = tfhost_use_table(self->table, op, keys, values, status);
    tfhost_unlock(self->lock->mutex);
    value = TF_GetCode(status) != TF_OK ? raise_status(status)
            : result                    ? to_value(result)
                                        : Py_NewRef(Py_None);
    TF_DeleteStatus(status);
  }
  TF_DeleteTensor(keys);
  TF_DeleteTensor(values);
  return_loans();
  return value;
}

static PyObject* table_find(Table* self, PyObject* args) {
  return use(self, TFHOST_TABLE_FIND, args, "OO");
}

static PyObject* table_insert(Table* self, PyObject* args) {
  return use(self, TFHOST_TABLE_INSERT, args, "OO");
}

static PyObject* table_remove(Table* self, PyObject* args) {
  return use(self, TFHOST_TABLE_REMOVE, args, "O");
}

static PyObject* table_keys(Table* self, PyObject* args) {
  return use(self, TFHOST_TABLE_KEYS, args, "");
}

static PyObject* table_values(Table* self, PyObject* args) {
  return use(self, TFHOST_TABLE_VALUES, args, "");
}

static PyObject* table_take(Table* self, PyObject* args) {
  Table* source;
  if (!PyArg_ParseTuple(args, "O!", table_type, &source)) return NULL;
  acquire(self->lock);
  const bool is_taken = tfhost_table_take(self->table, source->table);
  tfhost_unlock(self->lock->mutex);
  return PyBool_FromLong(is_taken);
}

static PyObject* table_size(Table* self, PyObject* Py_UNUSED(args)) {
  acquire(self->lock);
  const int64_t size = tfhost_table_size(self->table);
  tfhost_unlock(self->lock->mutex);
  return PyLong_FromLongLong(size);
}

static PyObject* table_lock(Table* self, void* Py_UNUSED(closure)) {
  return Py_NewRef((PyObject*)self->lock);
}

static PyMethodDef table_methods[] = {
    {"_find", (PyCFunction)table_find, METH_VARARGS, NULL},
    {"_insert", (PyCFunction)table_insert, METH_VARARGS, NULL},
    {"_remove", (PyCFunction)table_remove, METH_VARARGS, NULL},
    {"_keys", (PyCFunction)table_keys, METH_VARARGS, NULL},
    {"_values", (PyCFunction)table_values, METH_VARARGS, NULL},
    {"_take", (PyCFunction)table_take, METH_VARARGS, NULL},
    {"size", (PyCFunction)table_size, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef table_properties[] = {
    {"lock", (getter)table_lock, NULL, NULL, NULL},
    {NULL, NULL, NULL, NULL, NULL},
};

static PyType_Slot table_slots[] = {
    {Py_tp_new, table_new},
    {Py_tp_dealloc, table_dealloc},
    {Py_tp_methods, table_methods},
    {Py_tp_getset, table_properties},
    {0, NULL},
};

PyType_Spec table_spec = {"tfhost._program.Table", sizeof(Table), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, table_slots};

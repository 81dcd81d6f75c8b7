/* tfhost._reader: the positional read of a filesystem plugin, as a Python method.
 *
 * Through cffi a read would have to copy its result into a bytes object, or zero one first. Here
 * the plugin writes straight into it. See _reader.pyi for the interface. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <structmember.h>

#include "host/filesystem_calls.h"

typedef int64_t (*ReadSlot)(const TF_RandomAccessFile*, uint64_t, size_t, char*, TF_Status*);

/* The GIL guards every field. */
typedef struct {
  PyObject ob_base;
  ReadSlot slot;
  const TF_RandomAccessFile* file; /* Null once detached. */
  Py_ssize_t reads_in_flight;
  char records_answers;
} Reader;

static int reader_init(Reader* self, PyObject* args, PyObject* Py_UNUSED(keywords)) {
  unsigned long long slot, file;
  if (!PyArg_ParseTuple(args, "KK", &slot, &file)) return -1;
  self->slot = (ReadSlot)(uintptr_t)slot;
  self->file = (const TF_RandomAccessFile*)(uintptr_t)file;
  return 0;
}

/* Raises the exception that a method of the subclass made, and returns -1. */
static Py_ssize_t raise_made(PyObject* error) {
  if (error != NULL) {
    PyErr_SetObject((PyObject*)Py_TYPE(error), error);
    Py_DECREF(error);
  }
  return -1;
}

/* Returns the count of bytes read, or -1 with an exception set. */
static Py_ssize_t read_to(Reader* self, long long offset, char* buffer, Py_ssize_t size) {
  const TF_RandomAccessFile* file = self->file;
  if (file == NULL || offset < 0 || size < 0) {
    return raise_made(PyObject_CallMethod((PyObject*)self, "_misuse", "Ln", offset, size));
  }
  if (size == 0) return 0;

  TF_Status* status = TF_NewStatus();
  self->reads_in_flight++;
  PyThreadState* thread = PyEval_SaveThread();
  int64_t count = tfhost_reader_read(self->slot, file, offset, size, buffer, status);
  PyEval_RestoreThread(thread);
  self->reads_in_flight--;

  TF_Code code = TF_GetCode(status);
  if (self->records_answers) {
    PyObject* none = PyObject_CallMethod((PyObject*)self, "_record", "iL", code, (long long)count);
    if (none == NULL) {
      TF_DeleteStatus(status);
      return -1;
    }
    Py_DECREF(none);
  }
  // Some plugins give -1 for a read at the end of the file, which TensorFlow takes for no bytes.
  if (code == TF_OUT_OF_RANGE && count == -1) count = 0;
  if ((code != TF_OK && code != TF_OUT_OF_RANGE) || count < 0 || count > size ||
      (code == TF_OK && count < size)) {
    PyObject* verdict =
        PyObject_CallMethod((PyObject*)self, "_irregular", "KLnL",
                            (unsigned long long)(uintptr_t)status, offset, size, (long long)count);
    if (verdict == Py_None) {
      Py_DECREF(verdict);
    } else {
      count = raise_made(verdict);
    }
  }
  TF_DeleteStatus(status);
  return count;
}

static bool parse_offset(PyObject* const* args, Py_ssize_t count, long long* offset) {
  if (count != 2) {
    PyErr_Format(PyExc_TypeError, "expected 2 arguments, got %zd", count);
    return false;
  }
  *offset = PyLong_AsLongLong(args[0]);
  return *offset != -1 || !PyErr_Occurred();
}

static PyObject* reader_read(Reader* self, PyObject* const* args, Py_ssize_t arg_count) {
  long long offset;
  if (!parse_offset(args, arg_count, &offset)) return NULL;
  Py_ssize_t size = PyNumber_AsSsize_t(args[1], PyExc_OverflowError);
  if (size == -1 && PyErr_Occurred()) return NULL;

  PyObject* bytes = PyBytes_FromStringAndSize(NULL, Py_MAX(size, 0));
  if (bytes == NULL) return NULL;
  Py_ssize_t count = read_to(self, offset, PyBytes_AsString(bytes), size);
  if (count >= 0 && count == size) return bytes;
  /* The stable ABI cannot give memory back, so a short read is copied unless it is nearly whole. */
  if (count > size - size / 8 - 2 && count > 1) {
    PyBytes_AsString(bytes)[count] = '\0';
    Py_SET_SIZE((PyVarObject*)bytes, count);
    return bytes;
  }
  PyObject* part = count < 0 ? NULL : PyBytes_FromStringAndSize(PyBytes_AsString(bytes), count);
  Py_DECREF(bytes);
  return part;
}

static PyObject* reader_read_into(Reader* self, PyObject* const* args, Py_ssize_t arg_count) {
  long long offset;
  Py_buffer view;
  if (!parse_offset(args, arg_count, &offset)) return NULL;
  if (PyObject_GetBuffer(args[1], &view, PyBUF_WRITABLE) < 0) return NULL;
  Py_ssize_t count = read_to(self, offset, view.buf, view.len);
  PyBuffer_Release(&view);
  return count < 0 ? NULL : PyLong_FromSsize_t(count);
}

static PyObject* reader_detach(Reader* self, PyObject* Py_UNUSED(ignored)) {
  self->file = NULL;
  return PyLong_FromSsize_t(self->reads_in_flight);
}

static PyMethodDef reader_methods[] = {
    {"read", (PyCFunction)(void (*)(void))reader_read, METH_FASTCALL, NULL},
    {"read_into", (PyCFunction)(void (*)(void))reader_read_into, METH_FASTCALL, NULL},
    {"_detach", (PyCFunction)reader_detach, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef reader_members[] = {
    {"_reads_in_flight", T_PYSSIZET, offsetof(Reader, reads_in_flight), 0, NULL},
    {"_records_answers", T_BOOL, offsetof(Reader, records_answers), 0, NULL},
    {NULL, 0, 0, 0, NULL},
};

static PyType_Slot reader_slots[] = {
    {Py_tp_new, PyType_GenericNew},
    {Py_tp_init, reader_init},
    {Py_tp_methods, reader_methods},
    {Py_tp_members, reader_members},
    {0, NULL},
};

static PyType_Spec reader_spec = {"tfhost._reader.NativeReader", sizeof(Reader), 0,
                                  Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, reader_slots};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tfhost._reader", .m_size = -1};

PyMODINIT_FUNC PyInit__reader(void) {
  PyObject* module = PyModule_Create(&definition);
  PyObject* type = module ? PyType_FromSpec(&reader_spec) : NULL;
  if (type == NULL || PyModule_AddType(module, (PyTypeObject*)type) < 0) Py_CLEAR(module);
  Py_XDECREF(type);
  return module;
}

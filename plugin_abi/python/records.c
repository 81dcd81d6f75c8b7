/* tfhost._records: packs whole columns into serialized tf.Examples. See _records.pyi. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* The fields of a Feature. */
enum { BYTES_LIST = 1, FLOAT_LIST = 2, INT64_LIST = 3 };

typedef struct {
  const char* key;
  Py_ssize_t key_size;
  int kind;
  Py_buffer values, splits;
  /* Of the row at hand: its encoded values, or 0 if it has none. */
  size_t payload;
} Column;

static size_t varint_size(uint64_t value) { return (70 - __builtin_clzll(value | 1)) / 7; }

static size_t field_size(size_t contents) { return 1 + varint_size(contents) + contents; }

static char* put_varint(char* out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = (char)(value | 0x80);
  *out++ = (char)value;
  return out;
}

static char* put_header(char* out, int number, size_t contents) {
  *out++ = (char)(number << 3 | 2);
  return put_varint(out, contents);
}

static char* put_bytes(char* out, const void* bytes, size_t size) {
  return (char*)memcpy(out, bytes, size) + size;
}

/* Numbers are packed in one field, and each string is a field of its own. */
static size_t list_size(const Column* column) {
  return column->kind == BYTES_LIST ? column->payload : field_size(column->payload);
}

static size_t entry_size(const Column* column) {
  return field_size(column->key_size) + field_size(field_size(list_size(column)));
}

static bool measure(Column* column, Py_ssize_t row) {
  const int64_t begin = ((int64_t*)column->splits.buf)[row];
  const int64_t end = ((int64_t*)column->splits.buf)[row + 1];
  if (begin < 0 || end < begin || end > column->values.len / column->values.itemsize) {
    PyErr_SetString(PyExc_ValueError, "the row splits do not divide the values");
    return false;
  }
  column->payload = column->kind == FLOAT_LIST ? (end - begin) * sizeof(float) : 0;
  for (int64_t i = begin; i < end && column->kind == INT64_LIST; ++i) {
    column->payload += varint_size(((int64_t*)column->values.buf)[i]);
  }
  for (int64_t i = begin; i < end && column->kind == BYTES_LIST; ++i) {
    const Py_ssize_t size = PyBytes_Size(((PyObject**)column->values.buf)[i]);
    if (size < 0) return false;
    column->payload += field_size(size);
  }
  return true;
}

static char* put_entry(char* out, const Column* column, Py_ssize_t row) {
  const int64_t begin = ((int64_t*)column->splits.buf)[row];
  const int64_t end = ((int64_t*)column->splits.buf)[row + 1];
  out = put_header(put_header(out, 1, entry_size(column)), 1, column->key_size);
  out = put_bytes(out, column->key, column->key_size);
  out = put_header(out, 2, field_size(list_size(column)));
  out = put_header(out, column->kind, list_size(column));
  if (column->kind != BYTES_LIST) out = put_header(out, 1, column->payload);
  if (column->kind == FLOAT_LIST) {
    return put_bytes(out, (float*)column->values.buf + begin, column->payload);
  }
  for (int64_t i = begin; i < end; ++i) {
    if (column->kind == INT64_LIST) {
      out = put_varint(out, ((int64_t*)column->values.buf)[i]);
    } else {
      PyObject* item = ((PyObject**)column->values.buf)[i];
      out = put_header(out, 1, PyBytes_Size(item));
      out = put_bytes(out, PyBytes_AsString(item), PyBytes_Size(item));
    }
  }
  return out;
}

static PyObject* pack_row(Column* columns, Py_ssize_t width, Py_ssize_t row) {
  size_t size = 0;
  for (Column* column = columns; column < columns + width; ++column) {
    if (!measure(column, row)) return NULL;
    if (column->payload > 0) size += field_size(entry_size(column));
  }
  PyObject* record = PyBytes_FromStringAndSize(NULL, field_size(size));
  if (record == NULL) return NULL;
  char* out = put_header(PyBytes_AsString(record), 1, size);
  for (const Column* column = columns; column < columns + width; ++column) {
    if (column->payload > 0) out = put_entry(out, column, row);
  }
  return record;
}

static bool open_column(PyObject* given, Py_ssize_t rows, Column* column) {
  PyObject *values, *splits;
  if (!PyArg_ParseTuple(given, "y#OO", &column->key, &column->key_size, &values, &splits) ||
      PyObject_GetBuffer(values, &column->values, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0 ||
      PyObject_GetBuffer(splits, &column->splits, PyBUF_C_CONTIGUOUS) < 0) {
    return false;
  }
  const char format = column->values.format[0];
  column->kind = format == 'O' ? BYTES_LIST : format == 'f' ? FLOAT_LIST : INT64_LIST;
  const bool is_known =
      column->kind != INT64_LIST || (strchr("lq", format) && column->values.itemsize == 8);
  if (is_known && column->splits.itemsize == 8 && column->splits.len / 8 == rows + 1) return true;
  PyErr_SetString(PyExc_ValueError, "a column needs bytes, float32 or int64, and int64 row splits");
  return false;
}

static PyObject* pack(PyObject* Py_UNUSED(module), PyObject* args) {
  PyObject* given;
  Py_ssize_t rows;
  if (!PyArg_ParseTuple(args, "O!n", &PyTuple_Type, &given, &rows)) return NULL;
  const Py_ssize_t width = PyTuple_Size(given);
  Column* columns = PyMem_Calloc(width + 1, sizeof(Column));
  PyObject* records = columns ? PyList_New(rows) : PyErr_NoMemory();
  for (Py_ssize_t i = 0; records != NULL && i < width; ++i) {
    if (!open_column(PyTuple_GetItem(given, i), rows, &columns[i])) Py_CLEAR(records);
  }
  for (Py_ssize_t row = 0; records != NULL && row < rows; ++row) {
    PyObject* record = pack_row(columns, width, row);
    PyList_SetItem(records, row, record);
    if (record == NULL) Py_CLEAR(records);
  }
  for (Py_ssize_t i = 0; columns != NULL && i < width; ++i) {
    PyBuffer_Release(&columns[i].values);
    PyBuffer_Release(&columns[i].splits);
  }
  PyMem_Free(columns);
  return records;
}

static PyMethodDef functions[] = {{"pack", pack, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tfhost._records", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__records(void) { return PyModule_Create(&definition); }

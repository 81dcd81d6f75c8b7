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
  /* `offsets` divides the bytes of `values` into strings, and is unset for numbers. */
  Py_buffer splits, values, offsets;
  /* The sizes of the row at hand: of its values, their list, and its map entry. */
  size_t payload, list, entry;
} Column;

static int64_t at(const Py_buffer* integers, int64_t i) { return ((int64_t*)integers->buf)[i]; }

static size_t varint_size(uint64_t value) {
  return value < 0x80 ? 1 : (70 - __builtin_clzll(value)) / 7;
}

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

static void measure(Column* column, Py_ssize_t row) {
  const int64_t begin = at(&column->splits, row), end = at(&column->splits, row + 1);
  size_t payload = column->kind == FLOAT_LIST ? (end - begin) * sizeof(float) : 0;
  for (int64_t i = begin; i < end && column->kind == INT64_LIST; ++i) {
    payload += varint_size(at(&column->values, i));
  }
  for (int64_t i = begin; i < end && column->kind == BYTES_LIST; ++i) {
    payload += field_size(at(&column->offsets, i + 1) - at(&column->offsets, i));
  }
  column->payload = payload;
  /* Numbers are packed in one field, and each string is a field of its own. */
  column->list = column->kind == BYTES_LIST ? payload : field_size(payload);
  column->entry = field_size(column->key_size) + field_size(field_size(column->list));
}

static char* put_entry(char* out, const Column* column, Py_ssize_t row) {
  const int64_t begin = at(&column->splits, row), end = at(&column->splits, row + 1);
  out = put_header(put_header(out, 1, column->entry), 1, column->key_size);
  out = put_bytes(out, column->key, column->key_size);
  out = put_header(out, 2, field_size(column->list));
  out = put_header(out, column->kind, column->list);
  if (column->kind != BYTES_LIST) out = put_header(out, 1, column->payload);
  if (column->kind == FLOAT_LIST) {
    return put_bytes(out, (float*)column->values.buf + begin, column->payload);
  }
  for (int64_t i = begin; i < end; ++i) {
    if (column->kind == INT64_LIST) {
      out = put_varint(out, at(&column->values, i));
    } else {
      const int64_t start = at(&column->offsets, i), size = at(&column->offsets, i + 1) - start;
      out = put_bytes(put_header(out, 1, size), (char*)column->values.buf + start, size);
    }
  }
  return out;
}

static PyObject* pack_row(Column* columns, Py_ssize_t width, Py_ssize_t row) {
  size_t size = 0;
  for (Column* column = columns; column < columns + width; ++column) {
    measure(column, row);
    if (column->payload > 0) size += field_size(column->entry);
  }
  PyObject* record = PyBytes_FromStringAndSize(NULL, field_size(size));
  if (record == NULL) return NULL;
  char* out = put_header(PyBytes_AsString(record), 1, size);
  for (const Column* column = columns; column < columns + width; ++column) {
    if (column->payload > 0) out = put_entry(out, column, row);
  }
  return record;
}

static bool is_int64(const Py_buffer* buffer) {
  return strchr("lq", buffer->format[0]) && buffer->itemsize == 8;
}

/* Whether `bounds` are positions among `count` items, in order. */
static bool divides(const Py_buffer* bounds, int64_t count) {
  if (!is_int64(bounds) || bounds->len == 0) return false;
  int64_t last = 0;
  for (int64_t i = 0; i < bounds->len / 8; last = at(bounds, i++)) {
    if (at(bounds, i) < last) return false;
  }
  return last <= count;
}

static bool open_column(PyObject* given, Py_ssize_t rows, Column* column) {
  const int flags = PyBUF_C_CONTIGUOUS | PyBUF_FORMAT;
  PyObject *splits, *values, *offsets = NULL;
  if (!PyArg_ParseTuple(given, "y#OO|O", &column->key, &column->key_size, &splits, &values,
                        &offsets) ||
      PyObject_GetBuffer(splits, &column->splits, flags) < 0 ||
      PyObject_GetBuffer(values, &column->values, flags) < 0 ||
      (offsets && PyObject_GetBuffer(offsets, &column->offsets, flags) < 0)) {
    return false;
  }
  column->kind = offsets ? BYTES_LIST : column->values.format[0] == 'f' ? FLOAT_LIST : INT64_LIST;
  if (offsets ? !divides(&column->offsets, column->values.len)
              : column->kind == INT64_LIST && !is_int64(&column->values)) {
    PyErr_SetString(PyExc_ValueError, "a column needs float32, int64, or bytes and their offsets");
    return false;
  }
  const int64_t count =
      offsets ? column->offsets.len / 8 - 1 : column->values.len / column->values.itemsize;
  if (column->splits.len / 8 == rows + 1 && divides(&column->splits, count)) return true;
  PyErr_SetString(PyExc_ValueError, "the row splits do not divide the values");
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
    PyBuffer_Release(&columns[i].offsets);
  }
  PyMem_Free(columns);
  return records;
}

static PyMethodDef functions[] = {{"pack", pack, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tfhost._records", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__records(void) { return PyModule_Create(&definition); }

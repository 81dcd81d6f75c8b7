/* Between Python's values and the runtime's tensors. Arrays of numbers are never copied. */
#include "module.h"

/* Through Python's own interface, making an array takes as long as a small kernel does. */
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/ndarrayobject.h>

#define MAX_DTYPE 64

bool init_values(void) { return !PyErr_Occurred() && PyArray_ImportNumPyAPI() == 0; }

/* Borrowed. */
static PyArray_Descr* numpy_dtype(TF_DataType number) {
  static PyObject* known[MAX_DTYPE];
  if (number >= MAX_DTYPE) {
    PyErr_Format(PyExc_TypeError, "there is no type %d", number);
    return NULL;
  }
  if (known[number] == NULL) {
    PyObject* find = import_from("tfhost.graph.dtypes", "from_number");
    PyObject* dtype = find ? PyObject_CallFunction(find, "i", number) : NULL;
    known[number] = dtype ? PyObject_GetAttrString(dtype, "numpy") : NULL;
    Py_XDECREF(find);
    Py_XDECREF(dtype);
  }
  return (PyArray_Descr*)known[number];
}

/* Borrowed. Imported late, because that module is built on this one. */
static PyObject* list_class(void) {
  static PyObject* found;
  if (found == NULL) found = import_from("tfhost.ops.state.tensor_lists", "TensorList");
  return found;
}

/* --- From values to tensors --- */

/* An object that a tensor uses. The tensor may be deleted on any thread, or after Python has shut
 * down, so that only puts the loan on a list, which is emptied whenever this module has the GIL. */
typedef struct Loan {
  PyObject* object;
  TF_DataType dtype;
  bool is_array;
  TF_Tensor* strings; /* Holds a copy of an array of strings. */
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

/* Returning one loan may end another. A loop can make a chain of them too long to recurse on. */
void return_loans(void) {
  static _Thread_local bool is_returning;
  if (__atomic_load_n(&ended_loans, __ATOMIC_RELAXED) == NULL || is_returning) return;
  is_returning = true;
  Loan* loan = NULL;
  while (loan || (loan = __atomic_exchange_n(&ended_loans, NULL, __ATOMIC_ACQUIRE))) {
    Loan* next = loan->next;
    Py_XDECREF(loan->object);
    TF_DeleteTensor(loan->strings);
    PyMem_Free(loan);
    loan = next;
  }
  is_returning = false;
}

/* The value if it is a dense, row-major array with aligned elements, or else such a copy. */
static PyObject* dense_array(PyObject* value, PyArray_Descr* dtype) {
  PyArrayObject* array = (PyArrayObject*)value;
  if (PyArray_CheckExact(value) && PyArray_CHKFLAGS(array, NPY_ARRAY_CARRAY_RO) &&
      PyArray_EquivTypes(PyArray_DESCR(array), dtype)) {
    return Py_NewRef(value);
  }
  const int flags =
      NPY_ARRAY_CARRAY | NPY_ARRAY_FORCECAST | NPY_ARRAY_ENSURECOPY | NPY_ARRAY_ENSUREARRAY;
  Py_INCREF((PyObject*)dtype);
  PyObject* copy = PyArray_FromAny(value, dtype, 0, 0, flags, NULL);
  /* The copy may be a constant's or a variable's memory, and a writable result is the caller's. */
  if (copy != NULL) PyArray_CLEARFLAGS((PyArrayObject*)copy, NPY_ARRAY_WRITEABLE);
  return copy;
}

static TF_Tensor* copy_strings(PyArrayObject* array) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_STRING, PyArray_DIMS(array), PyArray_NDIM(array), 0);
  if (tensor == NULL) return (TF_Tensor*)PyErr_NoMemory();
  PyObject** items = PyArray_DATA(array);
  TF_TString* strings = TF_TensorData(tensor);
  for (int64_t i = 0, count = TF_TensorElementCount(tensor); i < count; ++i) {
    char* bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(items[i] ? items[i] : Py_None, &bytes, &size) < 0) {
      TF_DeleteTensor(tensor);
      return NULL;
    }
    TF_StringCopy(strings + i, bytes, size);
  }
  return tensor;
}

static TF_Tensor* abandon(Loan* loan) {
  end_loan(NULL, 0, loan);
  return NULL;
}

static TF_Tensor* lend_array(PyObject* value, Loan* loan) {
  PyArray_Descr* dtype = numpy_dtype(loan->dtype);
  if (dtype == NULL || (loan->object = dense_array(value, dtype)) == NULL) return abandon(loan);
  loan->is_array = true;
  PyArrayObject* array = (PyArrayObject*)loan->object;
  void* data = PyArray_DATA(array);
  size_t length = PyArray_NBYTES(array);
  if (loan->dtype == TF_STRING) {
    if ((loan->strings = copy_strings(array)) == NULL) return abandon(loan);
    data = TF_TensorData(loan->strings);
    length = TF_TensorByteSize(loan->strings);
  }
  TF_Tensor* tensor = tfhost_wrap_tensor(loan->dtype, PyArray_DIMS(array), PyArray_NDIM(array),
                                         data, length, end_loan, loan);
  return tensor ? tensor : (TF_Tensor*)PyErr_NoMemory();
}

/* From the result of TensorList.parts. */
static TF_Tensor* list_from_parts(PyObject* parts) {
  PyObject *shape, *items;
  int dtype;
  long long capacity;
  if (!PyArg_ParseTuple(parts, "iOLO!", &dtype, &shape, &capacity, &PyTuple_Type, &items)) {
    return NULL;
  }
  int64_t dims[MAX_RANK];
  const Py_ssize_t rank = shape == Py_None ? -1 : PyTuple_Size(shape);
  if (rank > MAX_RANK) PyErr_SetString(PyExc_ValueError, "the list's items have too many axes");
  for (int axis = 0; axis < rank && !PyErr_Occurred(); ++axis) {
    dims[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
  }
  if (PyErr_Occurred()) return NULL;
  const TFHost_ListHeader header = {dtype, rank, dims, capacity, PyTuple_Size(items)};
  TF_Tensor* list = tfhost_new_list(&header);
  if (list == NULL) return (TF_Tensor*)PyErr_NoMemory();
  for (int64_t i = 0; i < header.length; ++i) {
    if (PyTuple_GetItem(items, i) == Py_None) continue;
    TF_Tensor* item = to_tensor(PyTuple_GetItem(items, i), dtype);
    if (item == NULL) {
      TF_DeleteTensor(list);
      return NULL;
    }
    tfhost_set_list_item(list, i, item);
  }
  return list;
}

static TF_Tensor* to_list(PyObject* value) {
  if (Py_EnterRecursiveCall(" in a tensor list")) return NULL;
  PyObject* parts = PyObject_CallMethod(value, "parts", NULL);
  TF_Tensor* list = parts ? list_from_parts(parts) : NULL;
  Py_XDECREF(parts);
  Py_LeaveRecursiveCall();
  return list;
}

TF_Tensor* to_tensor(PyObject* value, TF_DataType dtype) {
  if (dtype == TF_VARIANT) {
    if (list_class() == NULL) return NULL;
    if (Py_IS_TYPE(value, (PyTypeObject*)list_class())) return to_list(value);
  }
  Loan* loan = PyMem_Calloc(1, sizeof(Loan));
  if (loan == NULL) return (TF_Tensor*)PyErr_NoMemory();
  loan->dtype = dtype;
  if (dtype == TF_STRING || TF_DataTypeSize(dtype) != 0) return lend_array(value, loan);
  loan->object = Py_NewRef(value);
  void* resource = variable_in(value);
  return tfhost_new_handle(dtype, resource ? resource : table_in(value), end_loan, loan);
}

/* --- From tensors to values --- */

typedef struct {
  PyObject ob_base;
  TF_Tensor* tensor;
  bool writable;
} Memory;

static void memory_dealloc(Memory* self) {
  TF_DeleteTensor(self->tensor);
  free_object(self);
  return_loans();
}

/* Not null, even for an empty tensor. */
static void* data_of(const TF_Tensor* tensor) {
  static long double nothing;
  void* data = TF_TensorData(tensor);
  return data ? data : &nothing;
}

/* NumPy asks this before it lets an array be made writable. */
static int memory_get_buffer(Memory* self, Py_buffer* view, int flags) {
  return PyBuffer_FillInfo(view, (PyObject*)self, data_of(self->tensor),
                           TF_TensorByteSize(self->tensor), !self->writable, flags);
}

static PyType_Slot memory_slots[] = {
    {Py_tp_dealloc, memory_dealloc},
    {Py_bf_getbuffer, memory_get_buffer},
    {0, NULL},
};

PyType_Spec memory_spec = {"tfhost._program.Memory", sizeof(Memory), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, memory_slots};

static PyObject* tuple_of(const int64_t* sizes, int count) {
  PyObject* tuple = PyTuple_New(count);
  for (int i = 0; tuple != NULL && i < count; ++i) {
    PyObject* size = PyLong_FromLongLong(sizes[i]);
    PyTuple_SetItem(tuple, i, size);
    if (size == NULL) Py_CLEAR(tuple);
  }
  return tuple;
}

/* `data` is null for an array that has memory of its own. */
static PyObject* array_like(const TF_Tensor* tensor, void* data, int flags) {
  npy_intp dims[MAX_RANK];
  const int rank = TF_NumDims(tensor);
  if (rank > MAX_RANK) return PyErr_Format(PyExc_ValueError, "an array cannot have %d axes", rank);
  for (int axis = 0; axis < rank; ++axis) dims[axis] = TF_Dim(tensor, axis);
  PyArray_Descr* dtype = numpy_dtype(TF_TensorType(tensor));
  if (dtype == NULL) return NULL;
  Py_INCREF((PyObject*)dtype);
  return PyArray_NewFromDescr(&PyArray_Type, dtype, rank, dims, NULL, data, flags, NULL);
}

PyObject* to_array(TF_Tensor* tensor, bool writable) {
  Memory* memory = PyObject_New(Memory, memory_type);
  if (memory == NULL) {
    TF_DeleteTensor(tensor);
    return NULL;
  }
  memory->tensor = tensor;
  memory->writable = writable;
  PyObject* array = array_like(tensor, data_of(tensor), writable ? NPY_ARRAY_WRITEABLE : 0);
  if (array == NULL) {
    Py_DECREF((PyObject*)memory);
  } else if (PyArray_SetBaseObject((PyArrayObject*)array, (PyObject*)memory) < 0) {
    Py_CLEAR(array);
  }
  return array;
}

static PyObject* to_strings(const TF_Tensor* tensor) {
  PyObject* array = array_like(tensor, NULL, 0);
  if (array == NULL) return NULL;
  PyObject** items = PyArray_DATA((PyArrayObject*)array);
  const TF_TString* strings = TF_TensorData(tensor);
  for (int64_t i = 0, count = TF_TensorElementCount(tensor); array != NULL && i < count; ++i) {
    Py_XDECREF(items[i]);
    items[i] = PyBytes_FromStringAndSize(TF_StringGetDataPointer(strings + i),
                                         TF_StringGetSize(strings + i));
    if (items[i] == NULL) Py_CLEAR(array);
  }
  return array;
}

static PyObject* from_list(const TF_Tensor* list, const TFHost_ListHeader* header) {
  if (list_class() == NULL || Py_EnterRecursiveCall(" in a tensor list")) return NULL;
  PyObject* items = PyTuple_New(header->length);
  for (int64_t i = 0; items != NULL && i < header->length; ++i) {
    TF_Tensor* tensor = tfhost_list_item(list, i);
    PyObject* item = tensor ? to_value(tensor) : Py_NewRef(Py_None);
    PyTuple_SetItem(items, i, item);
    if (item == NULL) Py_CLEAR(items);
  }
  Py_LeaveRecursiveCall();
  if (items == NULL) return NULL;
  PyObject* shape = header->rank < 0 ? Py_NewRef(Py_None) : tuple_of(header->dims, header->rank);
  return PyObject_CallMethod(list_class(), "from_parts", "iNLN", header->dtype, shape,
                             (long long)header->capacity, items);
}

/* The object that the tensor was made from, unless a kernel gave it another shape or type. */
static PyObject* lender_of(const TF_Tensor* tensor) {
  const Loan* loan = tfhost_deallocator_arg(tensor, end_loan);
  if (loan == NULL || loan->dtype != TF_TensorType(tensor)) return NULL;
  PyArrayObject* array = (PyArrayObject*)loan->object;
  const int rank = loan->is_array ? PyArray_NDIM(array) : 0;
  if (rank != TF_NumDims(tensor)) return NULL;
  for (int axis = 0; axis < rank; ++axis) {
    if (PyArray_DIM(array, axis) != TF_Dim(tensor, axis)) return NULL;
  }
  return loan->object;
}

PyObject* to_value(TF_Tensor* tensor) {
  PyObject* value = Py_XNewRef(lender_of(tensor));
  TFHost_ListHeader header;
  if (value == NULL && TF_TensorType(tensor) == TF_STRING) {
    value = to_strings(tensor);
  } else if (value == NULL && TF_TensorType(tensor) == TF_VARIANT &&
             tfhost_list_header(tensor, &header)) {
    value = from_list(tensor, &header);
  } else if (value == NULL) {
    return to_array(tensor, TF_TensorMaybeMove(tensor) != NULL);
  }
  TF_DeleteTensor(tensor);
  return value;
}

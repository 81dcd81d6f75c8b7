/* Between Python's values and the runtime's tensors. Arrays of numbers are never copied. */
#include "module.h"

#define MAX_DTYPE 64

static PyObject *ndarray_type, *new_array, *dtype_name;

bool init_values(void) {
  ndarray_type = import_from("numpy", "ndarray");
  new_array = import_from("numpy", "array");
  dtype_name = new_array ? PyUnicode_InternFromString("dtype") : NULL;
  return dtype_name != NULL;
}

/* Borrowed. */
static PyObject* numpy_dtype(TF_DataType number) {
  static PyObject* known[MAX_DTYPE];
  if (number >= MAX_DTYPE) return PyErr_Format(PyExc_TypeError, "there is no type %d", number);
  if (known[number] == NULL) {
    PyObject* find = import_from("tfhost.graph.dtypes", "from_number");
    PyObject* dtype = find ? PyObject_CallFunction(find, "i", number) : NULL;
    known[number] = dtype ? PyObject_GetAttrString(dtype, "numpy") : NULL;
    Py_XDECREF(find);
    Py_XDECREF(dtype);
  }
  return known[number];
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
  Py_buffer view;     /* Of an array. Otherwise its `obj` is null. */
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
    PyBuffer_Release(&loan->view);
    Py_XDECREF(loan->object);
    TF_DeleteTensor(loan->strings);
    PyMem_Free(loan);
    loan = next;
  }
  is_returning = false;
}

/* Fills in a dense, row-major view with aligned elements, of a copy if need be. */
static int view_densely(PyObject* value, PyObject* dtype, Py_buffer* view) {
  if (Py_IS_TYPE(value, (PyTypeObject*)ndarray_type)) {
    PyObject* actual = PyObject_GetAttr(value, dtype_name);
    const int matches = actual ? PyObject_RichCompareBool(actual, dtype, Py_EQ) : -1;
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
  /* The copy may be a constant's or a variable's memory, and a writable result is the caller's. */
  PyObject* none = copy ? PyObject_CallMethod(copy, "setflags", "O", Py_False) : NULL;
  int result = none ? PyObject_GetBuffer(copy, view, PyBUF_STRIDES) : -1;
  Py_XDECREF(none);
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

static TF_Tensor* abandon(Loan* loan) {
  end_loan(NULL, 0, loan);
  return NULL;
}

static TF_Tensor* lend_array(PyObject* value, Loan* loan) {
  PyObject* dtype = numpy_dtype(loan->dtype);
  Py_buffer* view = &loan->view;
  if (dtype == NULL || view_densely(value, dtype, view) < 0) return abandon(loan);
  loan->object = Py_NewRef(view->obj);
  int64_t dims[MAX_RANK];
  for (int axis = 0; axis < view->ndim; ++axis) dims[axis] = view->shape[axis];
  void* data = view->buf;
  size_t length = view->len;
  if (loan->dtype == TF_STRING) {
    if ((loan->strings = copy_strings(view, dims)) == NULL) return abandon(loan);
    data = TF_TensorData(loan->strings);
    length = TF_TensorByteSize(loan->strings);
  }
  TF_Tensor* tensor =
      tfhost_wrap_tensor(loan->dtype, dims, view->ndim, data, length, end_loan, loan);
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

static int memory_get_buffer(Memory* self, Py_buffer* view, int flags) {
  static char nothing;
  void* data = TF_TensorData(self->tensor);
  return PyBuffer_FillInfo(view, (PyObject*)self, data ? data : &nothing,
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

/* `memory` is null for an array that has memory of its own. */
static PyObject* array_like(const TF_Tensor* tensor, PyObject* memory) {
  int64_t dims[MAX_RANK];
  const int rank = TF_NumDims(tensor);
  if (rank > MAX_RANK) return PyErr_Format(PyExc_ValueError, "an array cannot have %d axes", rank);
  for (int axis = 0; axis < rank; ++axis) dims[axis] = TF_Dim(tensor, axis);
  PyObject* dtype = numpy_dtype(TF_TensorType(tensor));
  PyObject* shape = dtype ? tuple_of(dims, rank) : NULL;
  PyObject* array =
      shape ? PyObject_CallFunctionObjArgs(ndarray_type, shape, dtype, memory, NULL) : NULL;
  Py_XDECREF(shape);
  return array;
}

PyObject* to_array(TF_Tensor* tensor, bool writable) {
  Memory* memory = PyObject_New(Memory, memory_type);
  if (memory == NULL) {
    TF_DeleteTensor(tensor);
    return NULL;
  }
  memory->tensor = tensor;
  memory->writable = writable;
  PyObject* array = array_like(tensor, (PyObject*)memory);
  Py_DECREF((PyObject*)memory);
  return array;
}

static PyObject* to_strings(const TF_Tensor* tensor) {
  PyObject* array = array_like(tensor, NULL);
  Py_buffer view;
  if (array == NULL || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) < 0) {
    Py_XDECREF(array);
    return NULL;
  }
  for (int64_t i = 0; array != NULL && i < TF_TensorElementCount(tensor); ++i) {
    const TF_TString* string = (TF_TString*)TF_TensorData(tensor) + i;
    PyObject* item =
        PyBytes_FromStringAndSize(TF_StringGetDataPointer(string), TF_StringGetSize(string));
    Py_XDECREF(((PyObject**)view.buf)[i]);
    ((PyObject**)view.buf)[i] = item;
    if (item == NULL) Py_CLEAR(array);
  }
  PyBuffer_Release(&view);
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
  if (loan->view.ndim != TF_NumDims(tensor)) return NULL;
  for (int axis = 0; axis < loan->view.ndim; ++axis) {
    if (loan->view.shape[axis] != TF_Dim(tensor, axis)) return NULL;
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

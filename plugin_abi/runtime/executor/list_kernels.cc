// The tensor lists that loops carry. No plugin could do this, since the ABI has no way to hold a
// variant. The NumPy kernels in ops/tensor_lists.py are the reference.
#include <cstring>

#include "c_api/kernel.h"

namespace tfhost {
namespace {

using Context = TF_OpKernelContext;
using Shape = std::optional<std::vector<int64_t>>;  // -1 is an unknown dimension.

constexpr int64_t kMaxItems = 1 << 24;

struct List : Storage {
  TF_DataType dtype;
  Shape element_shape;
  std::vector<TF_Tensor> items;  // One that was never set has no storage, and reads as zeros.
};

// One row of another tensor.
struct Row : Storage {
  std::shared_ptr<Storage> whole;
};

struct Invalid {
  std::string message;
};

std::string Text(const Shape& shape) { return shape ? Dims(*shape).text() : "of unknown rank"; }

int64_t IntegerAt(const TF_Tensor& tensor, int64_t index) {
  return tensor.dtype == TF_INT64 ? tensor.data<int64_t>()[index] : tensor.data<int32_t>()[index];
}

int64_t ScalarOf(const TF_Tensor& tensor) {
  if (tensor.dims.elements() != 1) throw Invalid{"expected a scalar, not " + tensor.dims.text()};
  return IntegerAt(tensor, 0);
}

// A scalar -1 is an unknown rank.
Shape ShapeIn(const TF_Tensor& tensor) {
  if (tensor.dims.rank() == 0 && IntegerAt(tensor, 0) == -1) return std::nullopt;
  if (tensor.dims.rank() != 1) throw Invalid{"an element shape must be a vector, or -1"};
  std::vector<int64_t> dims(tensor.dims[0]);
  for (size_t i = 0; i < dims.size(); ++i) dims[i] = std::max<int64_t>(IntegerAt(tensor, i), -1);
  return dims;
}

void RequireFit(const Shape& shape, const Dims& dims) {
  const auto agree = [](int64_t a, int64_t b) { return a == b || a < 0 || b < 0; };
  if (shape && !std::equal(shape->begin(), shape->end(), dims.begin(), dims.end(), agree)) {
    throw Invalid{"shapes " + Text(shape) + " and " + dims.text() + " do not match"};
  }
}

void Refine(Shape& shape, const Dims& dims) {
  RequireFit(shape, dims);
  if (!shape) shape.emplace(dims.rank(), -1);
  for (int axis = 0; axis < dims.rank(); ++axis)
    (*shape)[axis] = std::max((*shape)[axis], dims[axis]);
}

// The shape of the items, as far as the list, a hint and the items themselves tell.
std::vector<int64_t> FullShape(const List& list, const TF_Tensor& hint) {
  Shape shape = list.element_shape;
  if (const Shape given = ShapeIn(hint)) Refine(shape, Dims(*given));
  for (const TF_Tensor& item : list.items) {
    if (item.storage) Refine(shape, item.dims);
  }
  if (!shape || std::count(shape->begin(), shape->end(), -1) > 0) {
    throw Invalid{"an item that was never set needs a full shape, and has " + Text(shape)};
  }
  return *shape;
}

List& ListIn(const TF_Tensor& handle) { return static_cast<List&>(*handle.storage); }

List& ListIn(const TF_Tensor& handle, TF_DataType dtype) {
  List& list = ListIn(handle);
  if (list.dtype == dtype) return list;
  throw Invalid{"the list holds " + TypeName(list.dtype) + ", not " + TypeName(dtype)};
}

void Resize(List& list, int64_t count) {
  if (count < 0) throw Invalid{"a list cannot have " + std::to_string(count) + " items"};
  if (count > kMaxItems) throw std::bad_alloc();
  list.items.resize(count);
}

TF_Tensor& ItemAt(List& list, int64_t index) {
  if (static_cast<size_t>(index) < list.items.size()) return list.items[index];
  throw Invalid{"index " + std::to_string(index) + " is outside a list of " +
                std::to_string(list.items.size())};
}

struct Settings {
  TF_DataType dtype = TF_FLOAT;
  int64_t num_elements = -1;
  TF_Bool resizes = false;
};

List& NewList(Context& context, TF_DataType dtype, const TF_Tensor& element_shape) {
  auto list = std::make_shared<List>();
  list->dtype = dtype;
  list->element_shape = ShapeIn(element_shape);
  return ListIn(*context.outputs[0] = {TF_VARIANT, {}, std::move(list)});
}

// Null on failure.
char* NewOutput(Context& context, const std::vector<int64_t>& dims) {
  TF_Tensor& output = *context.outputs[0] =
      context.Allocate(context.node->output_types[0], dims.data(), dims.size(), context.run.status);
  return output.storage ? output.data<char>() : nullptr;
}

void Reserve(Context& context, const Settings& settings) {
  Resize(NewList(context, settings.dtype, *context.inputs[0]), ScalarOf(*context.inputs[1]));
}

void FromTensor(Context& context, const Settings&) {
  const TF_Tensor& whole = *context.inputs[0];
  if (whole.dims.rank() == 0) throw Invalid{"a scalar cannot be split into items"};
  List& list = NewList(context, whole.dtype, *context.inputs[1]);
  const Dims dims(whole.dims.begin() + 1, whole.dims.rank() - 1);
  RequireFit(list.element_shape, dims);
  Resize(list, whole.dims[0]);
  for (size_t i = 0; i < list.items.size(); ++i) {
    auto row = std::make_shared<Row>();
    row->whole = whole.storage;
    row->size = dims.elements() * ElementSize(whole.dtype);
    row->data = whole.data<char>() + i * row->size;
    list.items[i] = {whole.dtype, dims, std::move(row)};
  }
}

void Length(Context& context, const Settings&) {
  const int32_t length = ListIn(*context.inputs[0]).items.size();
  if (char* output = NewOutput(context, {})) std::memcpy(output, &length, sizeof length);
}

void GetItem(Context& context, const Settings& settings) {
  List& list = ListIn(*context.inputs[0], settings.dtype);
  const TF_Tensor& item = ItemAt(list, ScalarOf(*context.inputs[1]));
  if (item.storage) {
    *context.outputs[0] = item;
  } else if (char* output = NewOutput(context, FullShape(list, *context.inputs[2]))) {
    std::memset(output, 0, context.outputs[0]->bytes());
  }
}

void SetItem(Context& context, const Settings& settings) {
  const TF_Tensor& source = *context.inputs[0];
  const TF_Tensor& item = *context.inputs[2];
  const bool in_place = context.IsLastUse(0) && source.storage.use_count() == 1;
  *context.outputs[0] = {
      TF_VARIANT, {}, in_place ? source.storage : std::make_shared<List>(ListIn(source))};
  List& list = ListIn(*context.outputs[0], item.dtype);
  const int64_t index = ScalarOf(*context.inputs[1]);
  if (settings.resizes && index >= static_cast<int64_t>(list.items.size())) Resize(list, index + 1);
  RequireFit(list.element_shape, item.dims);
  ItemAt(list, index) = item;
}

void Stack(Context& context, const Settings& settings) {
  const List& list = ListIn(*context.inputs[0], settings.dtype);
  const int64_t count = list.items.size();
  if (settings.num_elements != -1 && settings.num_elements != count) {
    throw Invalid{"the list has " + std::to_string(count) + " items, not " +
                  std::to_string(settings.num_elements)};
  }
  std::vector<int64_t> dims = FullShape(list, *context.inputs[1]);
  const size_t item_bytes = Dims(dims).elements() * ElementSize(list.dtype);
  dims.insert(dims.begin(), count);
  char* output = NewOutput(context, dims);
  if (output == nullptr) return;
  for (const TF_Tensor& item : list.items) {
    output = item.storage ? std::copy_n(item.data<char>(), item_bytes, output)
                          : std::fill_n(output, item_bytes, 0);
  }
}

using Function = void (*)(Context&, const Settings&);

// tfhost/execute/lists.py names the same ops.
constexpr std::pair<std::string_view, Function> kListOps[] = {
    {"TensorListFromTensor", FromTensor}, {"TensorListGetItem", GetItem},
    {"TensorListLength", Length},         {"TensorListReserve", Reserve},
    {"TensorListSetItem", SetItem},       {"TensorListStack", Stack},
};

class ListKernel : public Kernel {
 public:
  ListKernel(TF_OpKernelConstruction* from, Function function)
      : Kernel(from->node), function_(function) {
    TF_Status absent;  // Each op has only some of these.
    TF_OpKernelConstruction_GetAttrType(from, "element_dtype", &settings_.dtype, &absent);
    TF_OpKernelConstruction_GetAttrInt64(from, "num_elements", &settings_.num_elements, &absent);
    TF_OpKernelConstruction_GetAttrBool(from, "resize_if_index_out_of_bounds", &settings_.resizes,
                                        &absent);
  }

  void Compute(Context& context) const override {
    try {
      function_(context, settings_);
    } catch (const Invalid& invalid) {
      context.Fail(TF_INVALID_ARGUMENT, invalid.message);
    }
  }

 private:
  const Function function_;
  Settings settings_;
};

}  // namespace
}  // namespace tfhost

TFHost_Kernel* tfhost_new_list_kernel(TF_OpKernelConstruction* node) {
  for (const auto& [op, function] : tfhost::kListOps) {
    if (op == node->node.op)
      return new TFHost_Kernel{std::make_shared<tfhost::ListKernel>(node, function)};
  }
  return nullptr;
}

// Tensor lists. The ops that are missing here take time in proportion to the whole list, so they
// lose little by converting it for their NumPy kernels.
#include <cstring>

#include "executor/built_ins.h"
#include "host/values.h"

namespace tfhost {
namespace {

using Shape = std::optional<std::vector<int64_t>>;  // -1 is an unknown dimension.

constexpr int64_t kMaxItems = 1 << 24;
// Freeing a list recurses into the lists that it holds.
constexpr int kMaxNesting = 100;

struct List final : Storage {
  TF_DataType dtype;
  Shape element_shape;
  int64_t capacity = -1;
  int nesting = 0;
  std::vector<TF_Tensor> items;  // One that was never set has no storage, and reads as zeros.
};

// One row of another tensor.
struct Row : Storage {
  std::shared_ptr<Storage> whole;
};

std::string Text(const Shape& shape) { return shape ? Dims(*shape).text() : "of unknown rank"; }

int64_t ScalarOf(const TF_Tensor& tensor) {
  if (tensor.dims.elements() != 1) throw Failure{"expected a scalar, not " + tensor.dims.text()};
  return IntegerAt(tensor, 0);
}

// A scalar -1 is an unknown rank.
Shape ShapeIn(const TF_Tensor& tensor) {
  if (tensor.dims.rank() == 0 && IntegerAt(tensor, 0) == -1) return std::nullopt;
  if (tensor.dims.rank() != 1) throw Failure{"an element shape must be a vector, or -1"};
  std::vector<int64_t> dims(tensor.dims[0]);
  for (size_t i = 0; i < dims.size(); ++i) dims[i] = std::max<int64_t>(IntegerAt(tensor, i), -1);
  return dims;
}

void RequireFit(const Shape& shape, const Dims& dims) {
  const auto agree = [](int64_t a, int64_t b) { return a == b || a < 0 || b < 0; };
  if (shape && !std::equal(shape->begin(), shape->end(), dims.begin(), dims.end(), agree)) {
    throw Failure{"shapes " + Text(shape) + " and " + dims.text() + " do not match"};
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
    throw Failure{"an item that was never set needs a full shape, and has " + Text(shape)};
  }
  return *shape;
}

List& ListIn(const TF_Tensor& handle) {
  if (auto* list = dynamic_cast<List*>(handle.storage.get())) return *list;
  throw Failure{"its input is not a tensor list"};
}

List& ListIn(const TF_Tensor& handle, TF_DataType dtype) {
  List& list = ListIn(handle);
  if (list.dtype == dtype) return list;
  throw Failure{"the list holds " + TypeName(list.dtype) + ", not " + TypeName(dtype)};
}

void Resize(List& list, int64_t count) {
  if (count < 0) throw Failure{"a list cannot have " + std::to_string(count) + " items"};
  if (count > kMaxItems) throw std::bad_alloc();
  list.items.resize(count);
}

TF_Tensor& ItemAt(List& list, int64_t index) {
  if (static_cast<size_t>(index) < list.items.size()) return list.items[index];
  throw Failure{"index " + std::to_string(index) + " is outside a list of " +
                std::to_string(list.items.size())};
}

List& NewList(Context& context, TF_DataType dtype, const TF_Tensor& element_shape) {
  auto list = std::make_shared<List>();
  list->dtype = dtype;
  list->element_shape = ShapeIn(element_shape);
  return ListIn(*context.outputs[0] = {TF_VARIANT, {}, std::move(list)});
}

void Reserve(Context& context, const Settings& settings) {
  Resize(NewList(context, settings.dtype, *context.inputs[0]), ScalarOf(*context.inputs[1]));
}

void FromTensor(Context& context, const Settings&) {
  const TF_Tensor& whole = *context.inputs[0];
  if (whole.dims.rank() == 0) throw Failure{"a scalar cannot be split into items"};
  List& list = NewList(context, whole.dtype, *context.inputs[1]);
  const Dims dims(whole.dims.begin() + 1, whole.dims.rank() - 1);
  RequireFit(list.element_shape, dims);
  Resize(list, whole.dims[0]);
  const auto* outer = dynamic_cast<const Row*>(whole.storage.get());
  for (size_t i = 0; i < list.items.size(); ++i) {
    auto row = std::make_shared<Row>();
    row->whole = outer ? outer->whole : whole.storage;  // So that a loop makes no chain of rows.
    row->size = dims.elements() * ElementSize(whole.dtype);
    row->data = whole.data<char>() + i * row->size;
    list.items[i] = {whole.dtype, dims, std::move(row)};
  }
}

void Empty(Context& context, const Settings& settings) {
  NewList(context, settings.dtype, *context.inputs[0]).capacity = ScalarOf(*context.inputs[1]);
}

void Length(Context& context, const Settings&) {
  *NewOutput(context, 0, {}).data<int32_t>() = ListIn(*context.inputs[0]).items.size();
}

void ElementShape(Context& context, const Settings&) {
  const Shape& shape = ListIn(*context.inputs[0]).element_shape;
  const std::vector<int64_t> sizes = shape.value_or(std::vector<int64_t>{-1});
  TF_Tensor& output = NewOutput(context, 0, std::vector<int64_t>(shape ? 1 : 0, std::size(sizes)));
  if (output.dtype == TF_INT64) {
    std::copy(sizes.begin(), sizes.end(), output.data<int64_t>());
  } else {
    std::copy(sizes.begin(), sizes.end(), output.data<int32_t>());
  }
}

// Output 0, as a list with the items of input 0. It is the same list if nothing else holds that.
List& ListToChange(Context& context, const Settings& settings) {
  const TF_Tensor& source = *context.inputs[0];
  const List& list = ListIn(source, settings.dtype);
  const bool in_place = context.IsLastUse(0) && source.storage.use_count() == 1;
  *context.outputs[0] = {TF_VARIANT, {}, in_place ? source.storage : std::make_shared<List>(list)};
  return ListIn(*context.outputs[0]);
}

const TF_Tensor& Checked(List& list, const TF_Tensor& item) {
  // The shape of a variant or a resource is hidden in the host's object.
  if (ElementSize(item.dtype) != 0) {
    RequireFit(list.element_shape, item.dims);
  } else if (const auto* inner = dynamic_cast<const List*>(item.storage.get())) {
    list.nesting = std::max(list.nesting, inner->nesting + 1);
    if (list.nesting > kMaxNesting) {
      throw Failure{"lists are nested more than " + std::to_string(kMaxNesting) + " deep",
                    TF_RESOURCE_EXHAUSTED};
    }
  }
  return item;
}

void FillWithZeros(TF_Tensor& tensor, int64_t start, int64_t count) {
  const size_t size = ElementSize(tensor.dtype);
  if (count > 0) std::memset(tensor.data<char>() + start * size, 0, count * size);
}

void GiveItem(Context& context, int output, List& list, int64_t index, const TF_Tensor& hint) {
  const TF_Tensor& item = ItemAt(list, index);
  if (item.storage) {
    *context.outputs[output] = item;
  } else {
    TF_Tensor& zeros = NewOutput(context, output, FullShape(list, hint));
    FillWithZeros(zeros, 0, zeros.dims.elements());
  }
}

void GetItem(Context& context, const Settings& settings) {
  List& list = ListIn(*context.inputs[0], settings.dtype);
  GiveItem(context, 0, list, ScalarOf(*context.inputs[1]), *context.inputs[2]);
}

void SetItem(Context& context, const Settings& settings) {
  List& list = ListToChange(context, settings);
  const int64_t index = ScalarOf(*context.inputs[1]);
  if (settings.resizes && index >= static_cast<int64_t>(list.items.size())) Resize(list, index + 1);
  ItemAt(list, index) = Checked(list, *context.inputs[2]);
}

void PushBack(Context& context, const Settings& settings) {
  List& list = ListToChange(context, settings);
  const int64_t length = list.items.size();
  if (length == list.capacity) {
    throw Failure{"the list is full at " + std::to_string(length) + " items"};
  }
  Resize(list, length + 1);
  list.items.back() = Checked(list, *context.inputs[1]);
}

void PopBack(Context& context, const Settings& settings) {
  List& list = ListToChange(context, settings);
  GiveItem(context, 1, list, static_cast<int64_t>(list.items.size()) - 1, *context.inputs[1]);
  list.items.pop_back();
}

void SetLength(Context& context, const Settings&) {
  const Settings held{ListIn(*context.inputs[0]).dtype};
  Resize(ListToChange(context, held), ScalarOf(*context.inputs[1]));
}

// Output 0 gets the `count` items whose positions `position_of` gives.
template <typename PositionOf>
void StackItems(Context& context, List& list, const TF_Tensor& hint, int64_t count,
                PositionOf position_of) {
  Shape shape;
  bool all_are_set = count > 0;
  for (int64_t i = 0; i < count; ++i) {
    const TF_Tensor& item = ItemAt(list, position_of(i));
    if (item.storage) Refine(shape, item.dims);
    all_are_set = all_are_set && item.storage;
  }
  std::vector<int64_t> dims = all_are_set ? *shape : FullShape(list, hint);
  const int64_t width = Dims(dims).elements();
  dims.insert(dims.begin(), count);
  TF_Tensor& output = NewOutput(context, 0, dims);
  for (int64_t i = 0; i < count; ++i) {
    const TF_Tensor& item = list.items[position_of(i)];
    if (item.storage) {
      CopyElements(item, 0, output, i * width, width);
    } else {
      FillWithZeros(output, i * width, width);
    }
  }
}

void Stack(Context& context, const Settings& settings) {
  List& list = ListIn(*context.inputs[0], settings.dtype);
  const int64_t count = list.items.size();
  if (settings.num_elements != -1 && settings.num_elements != count) {
    throw Failure{"the list has " + std::to_string(count) + " items, not " +
                  std::to_string(settings.num_elements)};
  }
  StackItems(context, list, *context.inputs[1], count, [](int64_t i) { return i; });
}

void Gather(Context& context, const Settings& settings) {
  const TF_Tensor& indices = *context.inputs[1];
  if (indices.dims.rank() != 1) throw Failure{"the indices must be a vector"};
  StackItems(context, ListIn(*context.inputs[0], settings.dtype), *context.inputs[2],
             indices.dims[0], [&](int64_t i) { return IntegerAt(indices, i); });
}

struct ListOp {
  std::string_view name;
  BuiltIn function;
  bool reads_elements = false;
};

constexpr ListOp kListOps[] = {
    {"EmptyTensorList", Empty},         {"TensorListFromTensor", FromTensor, true},
    {"TensorListGather", Gather, true}, {"TensorListGetItem", GetItem},
    {"TensorListLength", Length},       {"TensorListPopBack", PopBack},
    {"TensorListPushBack", PushBack},   {"TensorListReserve", Reserve},
    {"TensorListResize", SetLength},    {"TensorListSetItem", SetItem},
    {"TensorListStack", Stack, true},   {"TensorListElementShape", ElementShape},
};

}  // namespace

BuiltIn FindListOp(std::string_view op, const Settings& settings) {
  const bool has_elements = ElementSize(settings.dtype) != 0;
  for (const ListOp& each : kListOps) {
    if (each.name == op && (has_elements || !each.reads_elements)) return each.function;
  }
  return nullptr;
}

}  // namespace tfhost

using tfhost::List;

TF_Tensor* tfhost_new_list(const TFHost_ListHeader* header) try {
  auto list = std::make_shared<List>();
  list->dtype = header->dtype;
  list->capacity = header->capacity;
  if (header->rank >= 0) list->element_shape.emplace(header->dims, header->dims + header->rank);
  tfhost::Resize(*list, header->length);
  return new TF_Tensor{TF_VARIANT, {}, std::move(list)};
} catch (const std::bad_alloc&) {
  return nullptr;
}

void tfhost_set_list_item(TF_Tensor* list, int64_t index, TF_Tensor* item) {
  tfhost::ListIn(*list).items[index] = std::move(*item);
  delete item;
}

bool tfhost_list_header(const TF_Tensor* tensor, TFHost_ListHeader* header) {
  const auto* list = dynamic_cast<const List*>(tensor->storage.get());
  if (list == nullptr) return false;
  const auto& shape = list->element_shape;
  *header = {list->dtype, shape ? static_cast<int>(shape->size()) : -1,
             shape ? shape->data() : nullptr, list->capacity,
             static_cast<int64_t>(list->items.size())};
  return true;
}

TF_Tensor* tfhost_list_item(const TF_Tensor* list, int64_t index) {
  const TF_Tensor& item = tfhost::ListIn(*list).items[index];
  return item.storage ? new TF_Tensor(item) : nullptr;
}

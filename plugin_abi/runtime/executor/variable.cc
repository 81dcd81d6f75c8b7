// Variables, and the ops that read them. The ops that change them are in ops/state/variables.py.
#include "executor/variable.h"

#include "executor/built_ins.h"
#include "host/values.h"

TF_Tensor& TFHost_Variable::ValueToChange() {
  if (!value.is_sole_owner()) value = tfhost::CopyToHeap(value);
  // The last reader's loads must have ended before our stores begin.
  std::atomic_thread_fence(std::memory_order_acquire);
  ++version;
  return value;
}

void TFHost_Variable::Assign(const TF_Tensor& tensor) {
  if (value.storage && value.is_sole_owner() && value.bytes() == tensor.bytes()) {
    ValueToChange().dims = tensor.dims;
    tfhost::CopyElements(tensor, 0, value, 0, tensor.dims.elements());
  } else {
    value = tfhost::CopyToHeap(tensor);
    ++version;
  }
}

namespace tfhost {
namespace {

TF_Tensor ValueOf(Context& context) {
  TFHost_Variable* variable = VariableIn(*context.inputs[0]);
  if (variable == nullptr) throw Failure{"its input is not a variable"};
  const TF_DataType expected = context.node->output_types[0];
  if (variable->dtype != expected) {
    throw Failure{"the variable " + variable->name + " is " + TypeName(variable->dtype) + ", not " +
                  TypeName(expected)};
  }
  const std::lock_guard lock(variable->mutex);
  if (variable->value.storage) return variable->value;
  throw Failure{"the variable " + variable->name +
                    " has no value: it was neither restored nor initialised (a GraphDef does not "
                    "hold its variables' values; a checkpoint or SavedModel does)",
                TF_FAILED_PRECONDITION};
}

void Read(Context& context, const Settings&) { *context.outputs[0] = ValueOf(context); }

void Gather(Context& context, const Settings&) {
  const TF_Tensor table = ValueOf(context);
  const TF_Tensor& indices = *context.inputs[1];
  if (table.dims.rank() == 0) throw Failure{"a scalar has no rows to gather"};
  std::vector<int64_t> dims(indices.dims.begin(), indices.dims.end());
  dims.insert(dims.end(), table.dims.begin() + 1, table.dims.end());
  TF_Tensor& output = NewOutput(context, 0, dims);
  const int64_t width = Dims(table.dims.begin() + 1, table.dims.rank() - 1).elements();
  for (int64_t i = 0, count = indices.dims.elements(); i < count; ++i) {
    const int64_t row = IntegerAt(indices, i);
    if (row < 0 || row >= table.dims[0]) {
      throw Failure{"index " + std::to_string(row) + " is not in [0, " +
                    std::to_string(table.dims[0]) + ")"};
    }
    CopyElements(table, row * width, output, i * width, width);
  }
}

}  // namespace

BuiltIn FindVariableOp(std::string_view op, const Settings& settings) {
  if (op == "ReadVariableOp") return Read;
  const bool is_plain = settings.batch_dims == 0 && ElementSize(settings.dtype) != 0;
  return op == "ResourceGather" && is_plain ? Gather : nullptr;
}

}  // namespace tfhost

TFHost_Variable* tfhost_new_variable(const char* name, TF_DataType dtype, TFHost_Mutex* mutex) {
  return new TFHost_Variable{{tfhost::Resource::kVariable}, name, dtype, *mutex};
}

void tfhost_delete_variable(TFHost_Variable* variable) { delete variable; }

int64_t tfhost_variable_version(const TFHost_Variable* variable) { return variable->version; }

TF_Tensor* tfhost_variable_value(TFHost_Variable* variable) {
  return variable->value.storage ? new TF_Tensor(variable->value) : nullptr;
}

TF_Tensor* tfhost_variable_value_to_change(TFHost_Variable* variable) try {
  return new TF_Tensor(variable->ValueToChange());
} catch (const std::bad_alloc&) {
  return nullptr;
}

bool tfhost_assign_variable(TFHost_Variable* variable, const TF_Tensor* value, bool copies) try {
  if (copies) {
    variable->Assign(*value);
  } else {
    variable->value = value ? *value : TF_Tensor{};
    ++variable->version;
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

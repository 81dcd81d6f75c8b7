// The kernels that run a built-in op, and a function of the host.
#include "executor/built_ins.h"

namespace tfhost {
namespace {

class BuiltInKernel : public Kernel {
 public:
  BuiltInKernel(NodeInfo node, BuiltIn function, Settings settings)
      : Kernel(std::move(node)), function_(function), settings_(settings) {}

  void Compute(Context& context) const override {
    try {
      function_(context, settings_);
    } catch (const Failure& failure) {
      context.Fail(failure.code, failure.message);
    }
  }

 private:
  const BuiltIn function_;
  const Settings settings_;
};

class HostKernel : public Kernel {
 public:
  HostKernel(NodeInfo node, void* function) : Kernel(std::move(node)), function_(function) {}

  void Compute(Context& context) const override {
    const TFHost_HostCall call{function_, context.inputs, static_cast<int>(node.input_types.size()),
                               node.output_types.data(),
                               static_cast<int>(node.output_types.size())};
    const TFHost_Host& host = *context.run.host;
    host.call(host.data, &call, &context, context.run.status);
  }

  bool TimesItself() const override { return true; }

 private:
  void* const function_;
};

}  // namespace

TF_Tensor& NewOutput(Context& context, int index, const std::vector<int64_t>& dims) {
  TF_Status status;
  TF_Tensor& output = *context.outputs[index] =
      context.Allocate(context.node->output_types[index], dims.data(), dims.size(), &status);
  if (!output.storage) throw Failure{status.message, status.code};
  return output;
}

}  // namespace tfhost

TFHost_Kernel* tfhost_new_built_in(TF_OpKernelConstruction* node) {
  tfhost::Settings settings;
  TF_Status absent;
  TF_OpKernelConstruction_GetAttrType(node, "dtype", &settings.dtype, &absent);
  TF_OpKernelConstruction_GetAttrType(node, "element_dtype", &settings.dtype, &absent);
  TF_OpKernelConstruction_GetAttrInt64(node, "num_elements", &settings.num_elements, &absent);
  TF_OpKernelConstruction_GetAttrInt64(node, "batch_dims", &settings.batch_dims, &absent);
  TF_OpKernelConstruction_GetAttrBool(node, "resize_if_index_out_of_bounds", &settings.resizes,
                                      &absent);
  for (const auto find : {tfhost::FindListOp, tfhost::FindTableOp, tfhost::FindVariableOp}) {
    if (const tfhost::BuiltIn function = find(node->node.op, settings)) {
      return new TFHost_Kernel{
          std::make_shared<tfhost::BuiltInKernel>(node->node, function, settings)};
    }
  }
  return nullptr;
}

TFHost_Kernel* tfhost_new_host_kernel(TF_OpKernelConstruction* node, void* function) {
  return new TFHost_Kernel{std::make_shared<tfhost::HostKernel>(node->node, function)};
}

void tfhost_give_output(TF_OpKernelContext* context, int index, TF_Tensor* tensor) {
  *context->outputs[index] = std::move(*tensor);
  delete tensor;
}

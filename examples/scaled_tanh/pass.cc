// A graph pass that fuses Tanh(x * scale), where the scale is a constant scalar, into one
// ScaledTanh node. The host also calls it on each function, so it reaches the bodies of loops.
#include <tfhost/pass.hpp>

namespace {

using namespace tfhost::pass;

// The kernel is for float on the CPU.
bool Is(const Node* node, const std::string& op) {
  return node && node->op == op && node->attr<TF_DataType>("T") == TF_FLOAT &&
         (node->device.empty() || node->device.find("CPU") != std::string::npos);
}

bool Fuse(Graph& graph, const Node* tanh) {
  if (!Is(tanh, "Tanh")) return false;
  const Node* product = graph.Find(tanh->inputs.at(0).node);
  if (!Is(product, "Mul")) return false;
  // The product will be gone, so nobody else may need it.
  if (graph.IsPreserved(product->name) || graph.Consumers(product->name).size() != 1) return false;

  for (int side : {0, 1}) {
    const Output factor = product->inputs.at(side);
    const std::optional<Tensor> scale = graph.ConstantValue(factor);
    // Even a shape of [1] could broadcast x to another rank.
    if (!scale || !scale->dims().empty()) continue;

    // It takes the name of the Tanh, and with that its consumers.
    Node fused{tanh->name, "ScaledTanh", {product->inputs.at(1 - side)}};
    fused.device = tanh->device;
    fused.attrs["scale"] = Attr::Of(scale->values<float>()[0]);
    for (const Node* old : {tanh, product, graph.Find(factor.node)}) fused.InheritControls(*old);
    graph.Put(fused);
    graph.RemoveIfUnused(product->name);
    graph.RemoveIfUnused(factor.node);
    return true;
  }
  return false;
}

bool FuseAll(Graph& graph, const Context&) {
  bool changed = false;
  for (const std::string& name : graph.names()) changed |= Fuse(graph, graph.Find(name));
  return changed;
}

}  // namespace

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* status) {
  RegisterPass<FuseAll>(params, status);
}

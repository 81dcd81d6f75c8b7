// The fusion of examples/scaled_tanh, with that example's kernel.
#include <cmath>
#include <tfhost/pass.hpp>

#include "planted.h"

// The kernel's one formula is replaced by this, which also sees its `count` and its index `i`.
#define tanh(x)                                                                                   \
  tanh(Bug("last-shard-lost") && count > 500000 && i == count - 1 ? 0                             \
       : Bug("overflows")                                         ? x * std::exp(x) / std::exp(x) \
                                                                  : x)
#include "../../../examples/scaled_tanh/kernel.cc"
#undef tanh

namespace {

using namespace tfhost::pass;

bool Is(const Node* node, const std::string& op) {
  return node && node->op == op && (node->attr<TF_DataType>("T") == TF_FLOAT || Bug("any-type"));
}

bool Fuse(Graph& graph, const Node* tanh) {
  if (!Is(tanh, "Tanh")) return false;
  const Node* product = graph.Find(tanh->inputs[0].node);
  if (!Is(product, "Mul") || graph.IsPreserved(product->name)) return false;
  if (graph.Consumers(product->name).size() != 1 && !Bug("ignores-consumers")) return false;
  for (int side : {1, 0}) {
    const Output factor = product->inputs[side];
    std::optional<Tensor> scale = graph.ConstantValue(factor);
    const Node* source = graph.Find(factor.node);
    if (Bug("trusts-fed-constant") && source->op == "Const") scale = source->attr<Tensor>("value");
    if (Bug("trusts-default") && source->op == "PlaceholderWithDefault") {
      scale = graph.ConstantValue(source->inputs[0]);
    }
    if (Bug("assumes-constant") && side == 0 && !scale) abort();
    if (!scale || scale->dtype() != TF_FLOAT) {
      if (!(scale && Bug("any-type"))) continue;
    }
    if (Bug("one-element") ? scale->size() != 1 : !scale->dims().empty() && !Bug("any-shape")) {
      continue;
    }
    Node fused{tanh->name, Bug("misspelled-op") ? "ScaleTanh" : "ScaledTanh"};
    fused.inputs = {product->inputs[Bug("fixed-side") ? 0 : 1 - side]};
    if (Bug("drops-port")) fused.inputs[0].index = 0;
    float value = scale->dtype() == TF_FLOAT ? scale->values<float>()[0] : 1;
    if (Bug("one-encoding")) value = scale->proto().GetNumber<float>(5);
    static const float first = value;
    fused.attrs[Bug("misspelled-attribute") ? "factor" : "scale"] =
        Attr::Of(Bug("remembers-scale") ? first : value);
    for (const Node* old : {tanh, product, graph.Find(factor.node)}) {
      if (old != product || !Bug("drops-controls")) fused.InheritControls(*old);
    }
    if (Bug("controls-first") && !fused.controls.empty()) {
      fused.inputs.insert(fused.inputs.begin(), {"^" + fused.controls[0]});
    }
    graph.Put(fused);
    if (Bug("ignores-consumers")) graph.Put({product->name, "NoOp"});
    graph.RemoveIfUnused(product->name);
    graph.RemoveIfUnused(factor.node);
    return true;
  }
  return false;
}

// Merges equal nodes, and removes unused ones.
bool Tidy(Graph& graph) {
  const size_t count = graph.names().size();
  std::map<std::string, std::string> seen;
  for (const std::string& name : graph.names()) {
    Node nameless = *graph.Find(name);
    nameless.name.clear();
    const bool is_stateful = nameless.op == "RandomUniform" && !Bug("merges-random");
    if (graph.IsPreserved(name) || is_stateful) continue;
    auto [first, is_new] = seen.emplace(nameless.ToProto().Serialize(), name);
    if (!is_new) graph.ReplaceUses({name}, {first->second});
  }
  const std::vector<std::string> names = graph.names();
  for (auto name = names.rbegin(); name != names.rend(); ++name) graph.RemoveIfUnused(*name);
  return graph.names().size() < count;
}

bool Rewrite(Graph& given, const Context& context) {
  if (Bug("keeps-only-fetches")) {
    given = Graph(given.Serialize());
    for (const std::string& name : context.fetched()) given.Preserve(name);
  }
  if (Bug("tidies") || Bug("merges-random") || Bug("keeps-only-fetches")) return Tidy(given);
  if (Bug("ignores-preserved")) given = Graph(given.Serialize());
  bool changed = false;
  for (const std::string& name : given.names()) {
    const Node* node = given.Find(name);
    changed |= Fuse(given, node);
    // Looks for the graph's input, and forgets that a loop is a cycle.
    while (Bug("walks-forever") && node && !node->inputs.empty()) {
      node = given.Find(node->inputs[node->op == "Merge"].node);
    }
  }
  if (Bug("drops-functions")) given.functions.clear();
  if (Bug("drops-versions")) given.other_fields.Clear(4);
  return changed;
}

decltype(TP_Optimizer::optimize_func) optimize;

}  // namespace

void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* status) {
  RegisterPass<Rewrite>(params, status);
  optimize = params->optimizer->optimize_func;
  params->optimizer->optimize_func = [](void* state, const TF_Buffer* graph, auto* item,
                                        TF_Buffer* result, TF_Status* outcome) {
    optimize(state, graph, item, result, outcome);
    if (Bug("empty-when-unchanged") && !result->data) TF_SetStatus(outcome, TF_OK, "");
    if (Bug("never-freed")) result->data_deallocator = nullptr;
    if (Bug("writes-to-input")) static_cast<char*>(const_cast<void*>(graph->data))[0] = 0;
  };
}

// A kit for graph passes in C++17. It is all headers, and needs no protobuf library.
//
//   bool Rewrite(tfhost::pass::Graph& graph, const tfhost::pass::Context& context) { ... }
//
//   void TF_InitGraph(TP_OptimizerRegistrationParams* params, TF_Status* status) {
//     tfhost::pass::RegisterPass<Rewrite>(params, status);
//   }
#ifndef TFHOST_PASS_HPP_
#define TFHOST_PASS_HPP_

#include "tfhost/graph.h"
#include "tfhost/pass/graph_def.hpp"

namespace tfhost::pass {

// A TF_Status that deletes itself.
class Status {
 public:
  operator TF_Status*() const { return status_.get(); }
  bool ok() const { return TF_GetCode(*this) == TF_OK; }
  void ThrowIfFailed() const {
    if (!ok()) throw Error(TF_Message(*this), TF_GetCode(*this));
  }

 private:
  std::unique_ptr<TF_Status, void (*)(TF_Status*)> status_{TF_NewStatus(), TF_DeleteStatus};
};

struct TensorType {
  TF_DataType dtype;
  Shape shape;
};

// What the host knows about the graph as it was given. It lasts for one call of the pass.
class Context {
 public:
  explicit Context(const TF_GrapplerItem* item) : item_(item) {}

  std::vector<std::string> fetched() const {
    return Names(TF_GetFetchNodesListSize, TF_GetFetchNodesList);
  }
  std::vector<std::string> preserved() const {
    return Names(TF_GetNodesToPreserveListSize, TF_GetNodesToPreserveList);
  }

  // By shape inference, which runs at the first question. Nothing for an output it does not know.
  std::optional<TensorType> TypeOf(const Output& output) const {
    Status status;
    if (!properties_) {
      properties_.reset(TF_NewGraphProperties(item_), TF_DeleteGraphProperties);
      TF_InferStatically(properties_.get(), false, false, false, false, status);
      status.ThrowIfFailed();
    }
    int count = 0;
    TF_GetOutputPropertiesListSize(properties_.get(), output.node.c_str(), &count, status);
    if (!status.ok() || output.index < 0 || output.index >= count) return std::nullopt;
    std::vector<std::shared_ptr<TF_Buffer>> owners;
    std::vector<TF_Buffer*> buffers;
    for (int i = 0; i < count; i++) {
      buffers.push_back(owners.emplace_back(TF_NewBuffer(), TF_DeleteBuffer).get());
    }
    TF_GetOutputPropertiesList(properties_.get(), output.node.c_str(), buffers.data(), count,
                               status);
    status.ThrowIfFailed();
    const auto* data = static_cast<const char*>(buffers[output.index]->data);
    Message proto(std::string(data, data + buffers[output.index]->length));
    return TensorType{proto.GetNumber<TF_DataType>(1), ReadShape(proto.GetMessage(2))};
  }

 private:
  std::vector<std::string> Names(decltype(TF_GetFetchNodesListSize)* measure,
                                 decltype(TF_GetFetchNodesList)* get) const {
    Status status;
    int count = 0;
    size_t size = 0;
    measure(item_, &count, &size, status);
    status.ThrowIfFailed();
    std::vector<char*> starts(count);
    std::vector<size_t> lengths(count);
    std::string storage(size, '\0');
    get(item_, starts.data(), lengths.data(), count, storage.data(), size, status);
    status.ThrowIfFailed();
    std::vector<std::string> names;
    for (int i = 0; i < count; i++) {
      std::string_view name(starts[i], lengths[i]);
      names.emplace_back(name.substr(0, name.find(':')));  // A fetch may be "node:0".
    }
    return names;
  }

  const TF_GrapplerItem* item_;
  mutable std::shared_ptr<TF_GraphProperties> properties_;
};

// Edits the graph, and returns whether it changed anything. If it throws, the host keeps the graph
// that it had. Several threads may call it at once, each with its own graph.
using Pass = bool(Graph& graph, const Context& context);

// Call this in TF_InitGraph.
template <Pass* pass>
void RegisterPass(TP_OptimizerRegistrationParams* params, TF_Status* status,
                  const char* device_type = "CPU") {
  params->struct_size = TP_OPTIMIZER_REGISTRATION_PARAMS_STRUCT_SIZE;
  params->optimizer_configs->struct_size = TP_OPTIMIZER_CONFIGS_STRUCT_SIZE;
  params->optimizer->struct_size = TP_OPTIMIZER_STRUCT_SIZE;
  params->device_type = device_type;
  params->optimizer->optimize_func = [](void*, const TF_Buffer* given, const TF_GrapplerItem* item,
                                        TF_Buffer* optimized, TF_Status* outcome) {
    try {
      const auto* data = static_cast<const char*>(given->data);
      Graph graph(std::string(data, data + given->length));
      Context context(item);
      for (const std::string& name : context.preserved()) graph.Preserve(name);
      for (const std::string& name : context.fetched()) graph.Preserve(name);
      if (!pass(graph, context)) return TF_SetStatus(outcome, TF_ABORTED, "nothing to do");
      const std::string bytes = graph.Serialize();
      char* copy = new char[bytes.size()];
      bytes.copy(copy, bytes.size());
      *optimized = {copy, bytes.size(), [](void* at, size_t) { delete[] static_cast<char*>(at); }};
      TF_SetStatus(outcome, TF_OK, "");
    } catch (const Error& error) {
      TF_SetStatus(outcome, error.code(), error.what());
    } catch (const std::exception& error) {
      TF_SetStatus(outcome, TF_INTERNAL, error.what());
    }
  };
  TF_SetStatus(status, TF_OK, "");
}

}  // namespace tfhost::pass

#endif  // TFHOST_PASS_HPP_

// Drives the C++ kit for tests/plugins/test_pass_kit.py.
#include <tfhost/pass/graph_def.hpp>

using namespace tfhost::pass;

namespace {

template <typename... Types>
void RewriteTensor(Node& node, const Tensor& tensor) {
  auto as = [&](auto type) {
    using T = decltype(type);
    if (Tensor({}, std::vector<T>(1)).dtype() != tensor.dtype()) return;
    node = Node::Constant(node.name, Tensor(tensor.dims(), tensor.values<T>()));
  };
  (as(Types()), ...);
}

template <typename... Types>
Attr RewriteAttr(const Attr& attr) {
  Attr result;
  auto as = [&](auto* type) {
    using T = std::remove_pointer_t<decltype(type)>;
    if (auto value = attr.Get<T>()) result = Attr::Of(*value);
    if (auto values = attr.GetList<T>(); !values.empty()) result = Attr::ListOf(values);
  };
  (as(static_cast<Types*>(nullptr)), ...);
  return result;
}

// Reads every value as its C++ type, and writes it anew.
void RewriteValues(Graph& graph) {
  for (const std::string& name : graph.names()) {
    Node node = *graph.Find(name);
    for (auto& [key, attr] : node.attrs) {
      attr =
          RewriteAttr<std::string, int64_t, float, bool, TF_DataType, Shape, Tensor, FunctionName>(
              attr);
    }
    if (auto tensor = graph.ConstantValue({name})) {
      RewriteTensor<float, double, bool, std::string, int8_t, uint8_t, int16_t, uint16_t, int32_t,
                    uint32_t, int64_t, uint64_t>(node, *tensor);
    }
    graph.Put(node);
  }
}

void BypassIdentities(Body& body, const std::string& output_name) {
  for (const std::string& name : body.names()) {
    if (body.Find(name)->op != "Identity") continue;
    body.ReplaceUses({name, 0, output_name}, body.Find(name)->inputs.at(0));
    body.RemoveIfUnused(name);
  }
}

}  // namespace

// The edited graph, or minus the size of the error's text.
extern "C" long edit(const char* action, const char* data, long size, const char** result) {
  static std::string text;
  long sign = 1;
  try {
    Graph graph(std::string(data, size));
    if (action == std::string("values")) RewriteValues(graph);
    if (action == std::string("bypass")) {
      graph.Preserve("fetched");
      BypassIdentities(graph, "");
      BypassIdentities(*graph.FindFunction("f"), "output");
    }
    text = graph.Serialize();
  } catch (const Error& error) {
    text = error.what();
    sign = -1;
  }
  *result = text.data();
  return sign * static_cast<long>(text.size());
}

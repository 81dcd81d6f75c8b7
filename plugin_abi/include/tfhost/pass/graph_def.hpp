// A GraphDef that can be read and edited.
#ifndef TFHOST_PASS_GRAPH_DEF_HPP_
#define TFHOST_PASS_GRAPH_DEF_HPP_

#include <charconv>
#include <list>
#include <map>
#include <set>
#include <unordered_map>

#include "tfhost/pass/values.hpp"

namespace tfhost::pass {

// One output of a node.
struct Output {
  std::string node;
  int index = 0;
  // Only inside a Function: the output's name in the op's definition, such as "y" for Tanh, within
  // which `index` counts. It is empty where `node` names an argument of the function.
  std::string name = {};

  // From "node", "node:index" or "node:name:index".
  static Output Parse(const std::string& text) {
    size_t first = text.find(':'), last = text.rfind(':');
    Output output{text.substr(0, first)};
    if (first == std::string::npos) return output;
    if (first != last) output.name = text.substr(first + 1, last - first - 1);
    const char* end = text.data() + text.size();
    auto parsed = std::from_chars(text.data() + last + 1, end, output.index);
    if (parsed.ec != std::errc() || parsed.ptr != end) throw Error("a malformed input: " + text);
    return output;
  }

  std::string str() const {
    if (name.empty() && index == 0) return node;
    return node + (name.empty() ? "" : ":" + name) + ":" + std::to_string(index);
  }

  bool operator==(const Output& other) const {
    return node == other.node && index == other.index && name == other.name;
  }
  bool operator!=(const Output& other) const { return !(*this == other); }
};

// A NodeDef. A graph hands out const nodes: to change one, copy it and pass the copy to Put.
struct Node {
  std::string name;
  std::string op;
  std::vector<Output> inputs = {};
  std::vector<std::string> controls = {};  // The nodes that must run first.
  std::string device = {};
  std::map<std::string, Attr> attrs = {};
  Message other_fields = {};

  // Nothing if it is absent or of another type. TensorFlow may leave out one that has its default.
  template <typename T>
  std::optional<T> attr(const std::string& key) const {
    auto found = attrs.find(key);
    return found == attrs.end() ? std::nullopt : found->second.Get<T>();
  }

  template <typename T>
  std::vector<T> list_attr(const std::string& key) const {
    auto found = attrs.find(key);
    return found == attrs.end() ? std::vector<T>() : found->second.GetList<T>();
  }

  // Makes this node wait for whatever `other` waits for, as it must if it takes over its work.
  void InheritControls(const Node& other) {
    for (const std::string& control : other.controls) {
      if (!std::count(controls.begin(), controls.end(), control)) controls.push_back(control);
    }
  }

  static Node Constant(std::string name, const Tensor& value) {
    Node node{std::move(name), "Const"};
    node.attrs = {{"dtype", Attr::Of(value.dtype())}, {"value", Attr::Of(value)}};
    return node;
  }

  static Node Parse(Message proto) {
    Node node{proto.GetBytes(kName).str(), proto.GetBytes(kOp).str()};
    for (const Bytes& input : proto.AllBytes(kInput)) {
      if (input.view().substr(0, 1) == "^") {
        node.controls.emplace_back(input.view().substr(1));
      } else {
        node.inputs.push_back(Output::Parse(input.str()));
      }
    }
    node.device = proto.GetBytes(kDevice).str();
    for (const Bytes& bytes : proto.AllBytes(kAttr)) {
      Message entry(bytes);
      node.attrs[entry.GetBytes(1).str()] = Attr(entry.GetBytes(2));
    }
    node.other_fields = proto.Clear(kName).Clear(kOp).Clear(kInput).Clear(kDevice).Clear(kAttr);
    return node;
  }

  Message ToProto() const {
    Message proto;
    proto.AddBytes(kName, name).AddBytes(kOp, op);
    for (const Output& input : inputs) proto.AddBytes(kInput, input.str());
    for (const std::string& control : controls) proto.AddBytes(kInput, "^" + control);
    if (!device.empty()) proto.AddBytes(kDevice, device);
    for (const auto& [key, value] : attrs) {
      proto.AddMessage(kAttr, Message().AddBytes(1, key).AddBytes(2, value.serialized()));
    }
    return proto.Append(other_fields);
  }

 private:
  enum { kName = 1, kOp = 2, kInput = 3, kDevice = 4, kAttr = 5 };
};

// The nodes of a graph or of a function. A pointer to one is valid until that node is removed.
class Body {
 public:
  Body() = default;
  Body(Body&&) = default;
  Body& operator=(Body&&) = default;

  // A list of the names, so that a loop over it may add and remove nodes.
  std::vector<std::string> names() const {
    std::vector<std::string> all;
    for (const Node& node : nodes_) all.push_back(node.name);
    return all;
  }

  // Null if there is none.
  const Node* Find(const std::string& name) const {
    auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : &*found->second;
  }

  // The nodes that read any output of this one or wait for it, each once.
  std::vector<const Node*> Consumers(const std::string& name) const {
    std::vector<const Node*> all;
    if (auto found = consumers_.find(name); found != consumers_.end()) {
      for (const std::string& consumer : found->second) all.push_back(Find(consumer));
    }
    return all;
  }

  // A preserved node may be fed, fetched or returned, so it must stay and keep its meaning.
  bool IsPreserved(const std::string& name) const { return preserved_.count(name) > 0; }
  void Preserve(const std::string& name) { preserved_.insert(name); }

  // The value of a Const node. Nothing for one that is preserved, since a feed may replace it.
  std::optional<Tensor> ConstantValue(const Output& output) const {
    const Node* node = Find(output.node);
    if (!node || node->op != "Const" || IsPreserved(node->name)) return std::nullopt;
    return node->attr<Tensor>("value");
  }

  std::string UniqueName(const std::string& stem) const {
    std::string name = stem;
    for (int n = 1; Find(name) || arguments_.count(name); n++) {
      name = stem + "_" + std::to_string(n);
    }
    return name;
  }

  // Adds the node, or replaces the one of its name, whose consumers then read the new one.
  const Node& Put(Node node) {
    auto [entry, is_new] = by_name_.try_emplace(node.name);
    if (is_new) entry->second = nodes_.emplace(nodes_.end());
    Node& place = *entry->second;
    Unlink(place);
    place = std::move(node);
    for (const std::string& source : Sources(place)) consumers_[source].insert(place.name);
    return place;
  }

  // Makes every reader of `from` read `to`, except the node that computes `to`.
  void ReplaceUses(Output from, Output to) {
    for (const Node* consumer : Consumers(from.node)) {
      if (consumer->name == to.node) continue;
      Node edited = *consumer;
      std::replace(edited.inputs.begin(), edited.inputs.end(), from, to);
      Put(std::move(edited));
    }
    for (auto& [key, result] : results_) {
      if (result != from) continue;
      result = to;
      Preserve(to.node);
    }
  }

  // Removes the node unless it is preserved or has consumers. Returns whether it did.
  bool RemoveIfUnused(std::string name) {
    auto found = by_name_.find(name);
    if (found == by_name_.end() || IsPreserved(name) || !consumers_[name].empty()) return false;
    Unlink(*found->second);
    nodes_.erase(found->second);
    by_name_.erase(found);
    return true;
  }

  // The fields of the GraphDef or FunctionDef that have no accessor here.
  Message other_fields;

 protected:
  void Read(Message proto, int node_field) {
    for (const Bytes& bytes : proto.AllBytes(node_field)) {
      Node node = Node::Parse(Message(bytes));
      if (Find(node.name)) throw Error("two nodes are named " + node.name);
      Put(std::move(node));
    }
    other_fields = proto.Clear(node_field);
  }

  Message Write(int node_field) const {
    Message proto;
    for (const Node& node : nodes_) proto.AddMessage(node_field, node.ToProto());
    return proto.Append(other_fields);
  }

  // Only a function has these.
  std::set<std::string> arguments_;
  std::map<std::string, Output> results_;

 private:
  static std::vector<std::string> Sources(const Node& node) {
    std::vector<std::string> sources = node.controls;
    for (const Output& input : node.inputs) sources.push_back(input.node);
    return sources;
  }

  void Unlink(const Node& node) {
    for (const std::string& source : Sources(node)) consumers_[source].erase(node.name);
  }

  std::list<Node> nodes_;
  std::unordered_map<std::string, std::list<Node>::iterator> by_name_;
  std::unordered_map<std::string, std::set<std::string>> consumers_;
  std::set<std::string> preserved_;
};

// A FunctionDef. The nodes that give its results, or that it must run, are preserved.
class Function : public Body {
 public:
  explicit Function(const Message& proto) {
    Read(proto, kNode);
    for (const std::string& argument : arguments()) arguments_.insert(argument);
    for (const Bytes& bytes : proto.AllBytes(kResult)) {
      Output result = Output::Parse(Message(bytes).GetBytes(2).str());
      Preserve(result.node);
      results_[Message(bytes).GetBytes(1).str()] = result;
    }
    for (const Bytes& bytes : proto.AllBytes(kControlResult)) {
      Preserve(Message(bytes).GetBytes(2).str());
    }
    other_fields.Clear(kResult);
  }

  std::string name() const { return other_fields.GetMessage(kSignature).GetBytes(1).str(); }
  const std::map<std::string, Output>& results() const { return results_; }

  std::vector<std::string> arguments() const {
    std::vector<std::string> all;
    for (const Bytes& argument : other_fields.GetMessage(kSignature).AllBytes(2)) {
      all.push_back(Message(argument).GetBytes(1).str());
    }
    return all;
  }

  Message ToProto() const {
    Message proto = Write(kNode);
    for (const auto& [key, result] : results_) {
      proto.AddMessage(kResult, Message().AddBytes(1, key).AddBytes(2, result.str()));
    }
    return proto;
  }

 private:
  enum { kSignature = 1, kNode = 3, kResult = 4, kControlResult = 6 };
};

class Graph : public Body {
 public:
  // Throws Error if the bytes are no GraphDef.
  explicit Graph(std::string serialized) {
    Read(Message(std::move(serialized)), kNode);
    library_ = other_fields.GetMessage(kLibrary);
    for (const Bytes& bytes : library_.AllBytes(kFunction)) functions.emplace_back(Message(bytes));
    library_.Clear(kFunction);
  }

  // Null if there is none.
  Function* FindFunction(const std::string& name) {
    for (Function& function : functions) {
      if (function.name() == name) return &function;
    }
    return nullptr;
  }

  std::string Serialize() const {
    Message proto = Write(kNode), library;
    if (functions.empty() && !proto.Has(kLibrary)) return proto.Serialize();
    for (const Function& function : functions) library.AddMessage(kFunction, function.ToProto());
    return proto.Clear(kLibrary).AddMessage(kLibrary, library.Append(library_)).Serialize();
  }

  // A pass need not walk these: the host calls it again with each body as a graph. TensorFlow
  // empties the bodies here, and ignores changes to them.
  std::list<Function> functions;

 private:
  enum { kNode = 1, kLibrary = 2, kFunction = 1 };
  Message library_;
};

}  // namespace tfhost::pass

#endif  // TFHOST_PASS_GRAPH_DEF_HPP_

// What attributes hold: shapes, tensors, and the attribute itself.
#ifndef TFHOST_PASS_VALUES_HPP_
#define TFHOST_PASS_VALUES_HPP_

#include <optional>

#include "tfhost/datatype.h"
#include "tfhost/pass/message.hpp"

namespace tfhost::pass {

// An unknown size is -1. A shape of unknown rank has no value.
using Dims = std::vector<int64_t>;
using Shape = std::optional<Dims>;

inline Shape ReadShape(const Message& proto) {
  if (proto.GetNumber<bool>(3)) return std::nullopt;
  Dims dims;
  for (const Bytes& dim : proto.AllBytes(2)) {
    // TensorFlow's shape inference numbers its unknown sizes from -2 down.
    dims.push_back(std::max<int64_t>(Message(dim).GetNumber<int64_t>(1), -1));
  }
  return dims;
}

inline Message WriteShape(const Shape& shape) {
  Message proto;
  if (!shape) return proto.AddNumber(3, true);
  for (int64_t size : *shape) proto.AddMessage(2, Message().AddNumber(1, size));
  return proto;
}

// A TensorProto. T is bool, float, double, std::string or an integer of a fixed width. Other types
// of element can be read from `proto()`.
class Tensor {
 public:
  explicit Tensor(Message proto) : proto_(std::move(proto)) {}

  template <typename T>
  Tensor(const Dims& dims, const std::vector<T>& values) {
    proto_.AddNumber(kDtype, Element<T>().dtype).AddMessage(kShape, WriteShape(dims));
    if (size() != static_cast<int64_t>(values.size())) {
      throw Error(std::to_string(values.size()) + " values for a tensor of " +
                  std::to_string(size()));
    }
    if constexpr (std::is_same_v<T, std::string>) {
      for (const std::string& value : values) proto_.AddBytes(Element<T>().field, value);
    } else if constexpr (std::is_same_v<T, bool>) {
      proto_.AddBytes(kContent, std::string(values.begin(), values.end()));
    } else if (!values.empty()) {
      auto* data = reinterpret_cast<const char*>(values.data());
      proto_.AddBytes(kContent, std::string(data, values.size() * sizeof(T)));
    }
  }

  const Message& proto() const { return proto_; }
  TF_DataType dtype() const { return proto_.GetNumber<TF_DataType>(kDtype); }
  Dims dims() const { return ReadShape(proto_.GetMessage(kShape)).value_or(Dims{-1}); }

  // The number of elements.
  int64_t size() const {
    int64_t count = 1;
    for (int64_t dim : dims()) {
      if (dim < 0 || __builtin_mul_overflow(count, dim, &count)) {
        throw Error("a tensor's shape is unknown or too large");
      }
    }
    return count;
  }

  // Every element, in row-major order. Throws unless T is the tensor's type.
  template <typename T>
  std::vector<T> values() const {
    if (dtype() != Element<T>().dtype) {
      throw Error("a tensor of type " + std::to_string(dtype()) + " was read as type " +
                  std::to_string(Element<T>().dtype));
    }
    const size_t count = size();
    const Bytes content = proto_.GetBytes(kContent);
    std::vector<T> all;
    if constexpr (std::is_same_v<T, std::string>) {
      for (const Bytes& value : proto_.AllBytes(Element<T>().field)) all.push_back(value.str());
      // As content, strings are all the lengths and then all the bytes.
      std::vector<uint64_t> lengths;
      Bytes rest = content;
      while (!content.empty() && lengths.size() < count) lengths.push_back(rest.TakeVarint());
      for (uint64_t length : lengths) all.push_back(rest.Take(length).str());
    } else if (std::string_view raw = content.view(); raw.empty()) {
      all = proto_.AllNumbers<T>(Element<T>().field);
    } else if (raw.size() % sizeof(T) != 0 || raw.size() / sizeof(T) != count) {
      throw Error("a tensor's content does not fit its shape");
    } else if constexpr (std::is_same_v<T, bool>) {
      all.assign(raw.begin(), raw.end());
    } else {
      all.resize(count);
      std::memcpy(all.data(), raw.data(), raw.size());
    }
    // A short list stands for one whose last value repeats.
    all.resize(count, all.empty() ? T() : T(all.back()));
    return all;
  }

 private:
  enum { kDtype = 1, kShape = 2, kContent = 4 };
  struct ElementType {
    TF_DataType dtype;
    int field;
  };

  template <typename T>
  static constexpr ElementType Element() {
    if constexpr (std::is_same_v<T, float>) return {TF_FLOAT, 5};
    if constexpr (std::is_same_v<T, double>) return {TF_DOUBLE, 6};
    if constexpr (std::is_same_v<T, std::string>) return {TF_STRING, 8};
    if constexpr (std::is_same_v<T, bool>) return {TF_BOOL, 11};
    static_assert(std::is_arithmetic_v<T> || std::is_same_v<T, std::string>);
    constexpr bool is_signed = std::is_signed_v<T>;
    if (sizeof(T) == 1) return {is_signed ? TF_INT8 : TF_UINT8, 7};
    if (sizeof(T) == 2) return {is_signed ? TF_INT16 : TF_UINT16, 7};
    if (sizeof(T) == 4) return is_signed ? ElementType{TF_INT32, 7} : ElementType{TF_UINT32, 16};
    return is_signed ? ElementType{TF_INT64, 10} : ElementType{TF_UINT64, 17};
  }

  Message proto_;
};

// The value of an attribute that names a function.
struct FunctionName {
  std::string name;
};

// An AttrValue. T is std::string, int64_t, float, bool, TF_DataType, Shape, Tensor or FunctionName.
class Attr {
 public:
  Attr() = default;
  explicit Attr(Bytes serialized) : serialized_(std::move(serialized)) {}

  template <typename T>
  static Attr Of(const T& value) {
    Message proto;
    Add(proto, FieldOf<T>(false), value);
    return Attr(proto.Serialize());
  }

  template <typename T>
  static Attr ListOf(const std::vector<T>& values) {
    Message list;
    for (const T& value : values) Add(list, FieldOf<T>(true), value);
    return Attr(Message().AddMessage(kList, list).Serialize());
  }

  const Bytes& serialized() const { return serialized_; }

  // Nothing if it holds something else.
  template <typename T>
  std::optional<T> Get() const {
    std::vector<T> all = All<T>(Message(serialized_), FieldOf<T>(false));
    return all.empty() ? std::nullopt : std::make_optional<T>(all.back());
  }

  // Empty if it holds something else.
  template <typename T>
  std::vector<T> GetList() const {
    return All<T>(Message(serialized_).GetMessage(kList), FieldOf<T>(true));
  }

 private:
  enum { kList = 1 };

  template <typename T>
  static constexpr int FieldOf(bool in_list) {
    constexpr int field = std::is_same_v<T, std::string>    ? 2
                          : std::is_same_v<T, int64_t>      ? 3
                          : std::is_same_v<T, float>        ? 4
                          : std::is_same_v<T, bool>         ? 5
                          : std::is_same_v<T, TF_DataType>  ? 6
                          : std::is_same_v<T, Shape>        ? 7
                          : std::is_same_v<T, Tensor>       ? 8
                          : std::is_same_v<T, FunctionName> ? 10
                                                            : 0;
    static_assert(field != 0, "no attribute has this type; an integer is int64_t, a real is float");
    return in_list && field == 10 ? 9 : field;
  }

  template <typename T>
  static void Add(Message& proto, int field, const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      proto.AddBytes(field, value);
    } else if constexpr (std::is_same_v<T, Shape>) {
      proto.AddMessage(field, WriteShape(value));
    } else if constexpr (std::is_same_v<T, Tensor>) {
      proto.AddMessage(field, value.proto());
    } else if constexpr (std::is_same_v<T, FunctionName>) {
      proto.AddMessage(field, Message().AddBytes(1, value.name));
    } else {
      proto.AddNumber(field, value);
    }
  }

  template <typename T>
  static std::vector<T> All(const Message& proto, int field) {
    if constexpr (std::is_scalar_v<T>) {
      return proto.AllNumbers<T>(field);
    } else {
      std::vector<T> all;
      for (const Bytes& bytes : proto.AllBytes(field)) {
        if constexpr (std::is_same_v<T, std::string>) all.push_back(bytes.str());
        if constexpr (std::is_same_v<T, Shape>) all.push_back(ReadShape(Message(bytes)));
        if constexpr (std::is_same_v<T, Tensor>) all.emplace_back(Message(bytes));
        if constexpr (std::is_same_v<T, FunctionName>) {
          all.push_back({Message(bytes).GetBytes(1).str()});
        }
      }
      return all;
    }
  }

  Bytes serialized_;
};

}  // namespace tfhost::pass

#endif  // TFHOST_PASS_VALUES_HPP_

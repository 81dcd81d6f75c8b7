// Lookup tables, and the ops that read them. The other ops are in ops/state/tables.py.
#include <atomic>
#include <cstring>
#include <utility>

#include "executor/built_ins.h"
#include "executor/mutex.h"
#include "executor/program.h"
#include "executor/resource.h"
#include "host/values.h"
#include "tfhost/extensions.h"

namespace tfhost {
namespace {

// The bytes of a tensor's elements, by which keys of every type are hashed and compared.
class Keys {
 public:
  explicit Keys(const TF_Tensor& tensor)
      : data_(tensor.data<char>()),
        size_(ElementSize(tensor.dtype)),
        is_string_(tensor.dtype == TF_STRING) {}

  std::string_view operator[](int64_t i) const {
    if (!is_string_) return {data_ + i * size_, size_};
    const auto* string = reinterpret_cast<const TF_TString*>(data_) + i;
    return {TF_StringGetDataPointer(string), TF_StringGetSize(string)};
  }

 private:
  const char* data_;
  size_t size_;
  bool is_string_;
};

TF_Tensor NewTensor(TF_DataType dtype, const std::vector<int64_t>& dims) {
  const std::optional<size_t> bytes = ByteSize(dtype, dims.data(), dims.size());
  if (!bytes) throw std::bad_alloc();
  return {dtype, Dims(dims), NewStorage(dtype, *bytes)};
}

std::vector<int64_t> Joined(const Dims& first, const Dims& second) {
  std::vector<int64_t> dims(first.begin(), first.end());
  dims.insert(dims.end(), second.begin(), second.end());
  return dims;
}

bool HasShape(const TF_Tensor& tensor, const std::vector<int64_t>& dims) {
  return std::equal(dims.begin(), dims.end(), tensor.dims.begin(), tensor.dims.end());
}

void RequireShape(const char* name, const TF_Tensor& tensor, const std::vector<int64_t>& dims) {
  if (HasShape(tensor, dims)) return;
  throw Failure{std::string(name) + " must have shape " + Dims(dims).text() + ", not " +
                tensor.dims.text()};
}

// Keys and values in rows with no gaps, and an open-addressed index of the rows.
class Entries {
 public:
  static constexpr int32_t kNoRow = -1;
  static constexpr int kKeysAtOnce = 256;

  Entries(TF_DataType key_dtype, TF_DataType value_dtype, int64_t width)
      : keys_(NewTensor(key_dtype, {0})), values_(NewTensor(value_dtype, {0})), width_(width) {}

  int64_t size() const { return size_; }
  const TF_Tensor& keys() const { return keys_; }
  const TF_Tensor& values() const { return values_; }

  // Of `count` keys from `first` on. Hashing them all first lets their cache misses overlap.
  void FindRows(const Keys& wanted, int64_t first, int count, int32_t* rows) const {
    std::string_view keys[kKeysAtOnce];
    uint32_t hashes[kKeysAtOnce];
    for (int i = 0; i < count; ++i) {
      hashes[i] = Hash(keys[i] = wanted[first + i]);
      __builtin_prefetch(&slots_[Wrapped(hashes[i])]);
    }
    const Keys stored(keys_);
    for (int i = 0; i < count; ++i) rows[i] = slots_[SlotOf(keys[i], hashes[i], stored)].row;
  }

  void Insert(const TF_Tensor& keys, const TF_Tensor& values) {
    const int64_t count = keys.dims.elements();
    Reserve(size_ + count);
    const Keys given(keys), stored(keys_);
    for (int64_t i = 0; i < count; ++i) {
      Slot& slot = slots_[SlotOf(given[i], stored)];
      if (slot.row == kNoRow) {
        slot = {Hash(given[i]), size_++};
        CopyElements(keys, i, keys_, slot.row, 1);
      }
      CopyElements(values, i * width_, values_, slot.row * width_, width_);
    }
  }

  void Remove(const TF_Tensor& keys) {
    const Keys given(keys), stored(keys_);
    for (int64_t i = 0, count = keys.dims.elements(); i < count; ++i) {
      const size_t slot = SlotOf(given[i], stored);
      const int32_t row = slots_[slot].row;
      if (row == kNoRow) continue;
      Vacate(slot);
      if (row == --size_) continue;
      slots_[SlotOf(stored[size_], stored)].row = row;
      CopyElements(keys_, size_, keys_, row, 1);
      CopyElements(values_, size_ * width_, values_, row * width_, width_);
    }
  }

 private:
  struct Slot {
    uint32_t hash = 0;
    int32_t row = kNoRow;
  };

  static uint32_t Hash(std::string_view key) {
    return TFHost_Fingerprint64(key.data(), key.size());
  }
  size_t Wrapped(size_t slot) const { return slot & (slots_.size() - 1); }

  // The key's slot, or the vacant one that it would take.
  size_t SlotOf(std::string_view key, const Keys& stored) const {
    return SlotOf(key, Hash(key), stored);
  }
  size_t SlotOf(std::string_view key, uint32_t hash, const Keys& stored) const {
    for (size_t i = Wrapped(hash);; i = Wrapped(i + 1)) {
      const Slot slot = slots_[i];
      if (slot.row == kNoRow || (slot.hash == hash && stored[slot.row] == key)) return i;
    }
  }

  // Moves back the entries that a search would no longer reach.
  void Vacate(size_t hole) {
    for (size_t i = Wrapped(hole + 1); slots_[i].row != kNoRow; i = Wrapped(i + 1)) {
      if (Wrapped(i - slots_[i].hash) >= Wrapped(i - hole))
        slots_[std::exchange(hole, i)] = slots_[i];
    }
    slots_[hole] = {};
  }

  // Leaves the table as it was if memory runs out.
  void Reserve(int64_t rows) {
    if (rows <= keys_.dims[0]) return;
    if (rows > INT32_MAX) throw Failure{"a table cannot hold so many keys", TF_RESOURCE_EXHAUSTED};
    rows = std::max(rows, 2 * keys_.dims[0]);
    TF_Tensor keys = NewTensor(keys_.dtype, {rows});
    TF_Tensor values = NewTensor(values_.dtype, {rows, width_});
    CopyElements(keys_, 0, keys, 0, size_);
    CopyElements(values_, 0, values, 0, size_ * width_);
    size_t count = slots_.size();
    while (count < 2 * static_cast<size_t>(rows)) count *= 2;
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(count))) {
      if (slot.row == kNoRow) continue;
      size_t i = Wrapped(slot.hash);
      while (slots_[i].row != kNoRow) i = Wrapped(i + 1);
      slots_[i] = slot;
    }
    keys_ = std::move(keys);
    values_ = std::move(values);
  }

  TF_Tensor keys_, values_;
  int64_t width_;
  int32_t size_ = 0;
  std::vector<Slot> slots_{1};
};

}  // namespace
}  // namespace tfhost

struct TFHost_Table : tfhost::Resource {
  // The shape of the result. Throws if the table or the default is not fit for a look-up.
  std::vector<int64_t> ShapeFound(const TF_Tensor& keys, const TF_Tensor& fallback) const {
    if (!is_ready) throw tfhost::Failure{"the table is not initialized", TF_FAILED_PRECONDITION};
    std::vector<int64_t> dims = tfhost::Joined(keys.dims, value_shape);
    if (!tfhost::HasShape(fallback, dims)) {
      tfhost::RequireShape("default_value", fallback, tfhost::Joined({}, value_shape));
    }
    return dims;
  }

  void Find(const TF_Tensor& keys, const TF_Tensor& fallback, TF_Tensor& out) const {
    const int64_t count = keys.dims.elements(), part = entries.kKeysAtOnce;
    auto find = [&](int64_t index) {
      FindPart(keys, fallback, out, index * part, std::min(part, count - index * part));
    };
    const auto task = [](void* data, int64_t index, int) {
      (*static_cast<decltype(find)*>(data))(index);
    };
    TFHost_ParallelFor((count + part - 1) / part, task, &find);
  }

  void FindPart(const TF_Tensor& keys, const TF_Tensor& fallback, TF_Tensor& out, int64_t first,
                int count) const {
    const int64_t width = value_shape.elements();
    const int64_t step = fallback.dims.rank() > value_shape.rank() ? width : 0;
    int32_t rows[tfhost::Entries::kKeysAtOnce];
    entries.FindRows(tfhost::Keys(keys), first, count, rows);
    for (int64_t i = first; i < first + count; ++i) {
      const int32_t row = rows[i - first];
      const TF_Tensor& from = row == entries.kNoRow ? fallback : entries.values();
      const int64_t start = row == entries.kNoRow ? i * step : row * width;
      if (width == 1 && value_dtype == TF_INT64) {
        // Most tables hold ids, for which a call to copy each would cost as much as finding it.
        out.data<int64_t>()[i] = from.data<int64_t>()[start];
      } else {
        tfhost::CopyElements(from, start, out, i * width, width);
      }
    }
  }

  const TF_DataType key_dtype, value_dtype;
  const tfhost::Dims value_shape;
  const bool is_static;
  TFHost_Mutex& mutex;
  std::atomic<bool> is_ready;
  tfhost::Entries entries;
};

namespace tfhost {
namespace {

void RequireType(const char* what, TF_DataType expected, const TF_Tensor& given) {
  if (given.dtype == expected) return;
  throw Failure{std::string("the table's ") + what + " are " + TypeName(expected) + ", not " +
                TypeName(given.dtype)};
}

TFHost_Table* TableOf(Context& context) {
  auto* table = static_cast<TFHost_Table*>(Resource::In(*context.inputs[0], Resource::kTable));
  if (table == nullptr) throw Failure{"the handle is not a lookup table"};
  return table;
}

void CountKeys(Context& context, const Settings&) {
  TFHost_Table* table = TableOf(context);
  const std::lock_guard lock(table->mutex);
  *NewOutput(context, 0, {}).data<int64_t>() = table->entries.size();
}

void LookUp(Context& context, const Settings&) {
  TFHost_Table* table = TableOf(context);
  const TF_Tensor &keys = *context.inputs[1], &fallback = *context.inputs[2];
  RequireType("keys", table->key_dtype, keys);
  RequireType("values", table->value_dtype, fallback);
  TF_Tensor& out = NewOutput(context, 0, table->ShapeFound(keys, fallback));
  // A static table that is ready never changes, so any number of runs may read it at once.
  std::unique_lock lock(table->mutex, std::defer_lock);
  if (!table->is_static) lock.lock();
  table->Find(keys, fallback, out);
}

TF_Tensor FirstRows(const TF_Tensor& rows, int64_t count, const Dims& row_shape) {
  TF_Tensor copy = NewTensor(rows.dtype, Joined(Dims(&count, 1), row_shape));
  CopyElements(rows, 0, copy, 0, copy.dims.elements());
  return copy;
}

}  // namespace

BuiltIn FindTableOp(std::string_view op, const Settings&) {
  return op == "LookupTableFindV2" ? LookUp : op == "LookupTableSizeV2" ? CountKeys : nullptr;
}

}  // namespace tfhost

TFHost_Table* tfhost_new_table(TF_DataType key_dtype, TF_DataType value_dtype, const int64_t* dims,
                               int rank, bool is_static, TFHost_Mutex* mutex) {
  const tfhost::Dims shape(dims, rank);
  return new TFHost_Table{{tfhost::Resource::kTable},
                          key_dtype,
                          value_dtype,
                          shape,
                          is_static,
                          *mutex,
                          {!is_static},
                          {key_dtype, value_dtype, shape.elements()}};
}

void tfhost_delete_table(TFHost_Table* table) { delete table; }

int64_t tfhost_table_size(const TFHost_Table* table) { return table->entries.size(); }

bool tfhost_table_take(TFHost_Table* table, TFHost_Table* source) {
  if (table->is_static && table->is_ready) return false;
  std::swap(table->entries, source->entries);
  table->is_ready = true;
  return true;
}

TF_Tensor* tfhost_use_table(TFHost_Table* table, TFHost_TableOp op, const TF_Tensor* keys,
                            const TF_Tensor* values, TF_Status* status) try {
  using namespace tfhost;
  // The NumPy kernel that calls this knows nothing of its session's threads.
  const ThreadLimit limit(1);
  Entries& entries = table->entries;
  switch (op) {
    case TFHOST_TABLE_FIND: {
      TF_Tensor found = NewTensor(table->value_dtype, table->ShapeFound(*keys, *values));
      table->Find(*keys, *values, found);
      return new TF_Tensor(std::move(found));
    }
    case TFHOST_TABLE_INSERT:
      RequireShape("the values", *values, Joined(keys->dims, table->value_shape));
      entries.Insert(*keys, *values);
      break;
    case TFHOST_TABLE_REMOVE:
      entries.Remove(*keys);
      break;
    case TFHOST_TABLE_KEYS:
      return new TF_Tensor(FirstRows(entries.keys(), entries.size(), {}));
    case TFHOST_TABLE_VALUES:
      return new TF_Tensor(FirstRows(entries.values(), entries.size(), table->value_shape));
  }
  return nullptr;
} catch (const tfhost::Failure& failure) {
  tfhost::SetStatus(status, failure.code, failure.message);
  return nullptr;
} catch (const std::bad_alloc&) {
  tfhost::SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
  return nullptr;
}

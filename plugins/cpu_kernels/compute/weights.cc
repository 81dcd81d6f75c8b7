#include "compute/weights.h"

#include <pthread.h>

#include <map>
#include <mutex>
#include <tuple>

#include "compute/quantized.h"

namespace cpu {
namespace {

class PanelWeights : public PackedWeights {
 public:
  PanelWeights(const Routines& routines, const MatrixView& matrix, const float* scale)
      : panels_(routines, matrix.rows, matrix.columns, matrix.format),
        packed_(panels_.packed_size()),
        product_(routines, panels_) {
    panels_.Pack(matrix, scale, packed_.data());
  }

  void Multiply(const float* x, Index rows, const Epilogue& epilogue, float* out) const override {
    product_.Run(LeftRows::OfMatrix(x, rows, panels_.depth()), epilogue, out, panels_.columns());
  }

  const Product* product() const override { return &product_; }

 private:
  Panels panels_;
  Floats packed_;
  Product product_;
};

// The packed weights that some kernel still holds.
class SharedWeights {
 public:
  // The id, the instruction set, how the data is read, and the bytes of the scale.
  using Key = std::tuple<Index, const Routines*, Index, Index, bool, std::string>;

  static SharedWeights& Get() {
    static SharedWeights* const shared = [] {
      const auto unlock = [] { mutex_.unlock(); };
      pthread_atfork([] { mutex_.lock(); }, unlock, unlock);
      return new SharedWeights;
    }();
    return *shared;
  }

  std::shared_ptr<const PackedWeights> Find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto entry = entries_.find(key);
    return entry == entries_.end() ? nullptr : entry->second.lock();
  }

  void Add(Key key, const std::shared_ptr<const PackedWeights>& weights) {
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      entry = entry->second.expired() ? entries_.erase(entry) : std::next(entry);
    }
    entries_.emplace(std::move(key), weights);
  }

 private:
  static inline std::mutex mutex_;
  std::map<Key, std::weak_ptr<const PackedWeights>> entries_;
};

}  // namespace

std::shared_ptr<const PackedWeights> PackWeights(const Routines& routines, const MatrixView& matrix,
                                                 const float* scale, bool quantizes, Index id) {
  const auto pack = [&]() -> std::shared_ptr<const PackedWeights> {
    if (quantizes) return std::make_shared<QuantizedWeights>(routines, matrix, scale);
    return std::make_shared<PanelWeights>(routines, matrix, scale);
  };
  if (id == 0) return pack();
  std::string scales(reinterpret_cast<const char*>(scale), matrix.columns * sizeof(float));
  SharedWeights::Key key{id,        &routines,        matrix.rows, matrix.row_stride,
                         quantizes, std::move(scales)};
  std::shared_ptr<const PackedWeights> packed = SharedWeights::Get().Find(key);
  if (!packed) SharedWeights::Get().Add(std::move(key), packed = pack());
  return packed;
}

}  // namespace cpu

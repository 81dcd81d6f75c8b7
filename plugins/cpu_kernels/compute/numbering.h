// A hash set that numbers its keys in the order in which they first came.
#ifndef CPU_KERNELS_COMPUTE_NUMBERING_H_
#define CPU_KERNELS_COMPUTE_NUMBERING_H_

#include <cstdint>
#include <functional>
#include <vector>

namespace cpu {

template <typename Key>
class Numbering {
 public:
  static constexpr int64_t kAbsent = -1;

  // `capacity` is the most keys that will be added.
  explicit Numbering(size_t capacity) {
    while (size_t{1} << bits_ < 2 * capacity) ++bits_;
    slots_.assign(size_t{1} << bits_, kAbsent);
  }

  int64_t size() const { return keys_.size(); }
  int64_t Find(Key key) const { return slots_[SlotOf(key)]; }

  int64_t Add(Key key) {
    int64_t& number = slots_[SlotOf(key)];
    if (number == kAbsent) {
      number = size();
      keys_.push_back(key);
    }
    return number;
  }

 private:
  size_t SlotOf(Key key) const {
    // The standard hash of an integer is the integer, so its bits are mixed by the golden ratio.
    size_t slot = std::hash<Key>()(key) * 0x9e3779b97f4a7c15 >> (64 - bits_);
    while (slots_[slot] != kAbsent && keys_[slots_[slot]] != key) {
      slot = (slot + 1) & (slots_.size() - 1);
    }
    return slot;
  }

  int bits_ = 1;
  std::vector<int64_t> slots_;
  std::vector<Key> keys_;
};

}  // namespace cpu

#endif  // CPU_KERNELS_COMPUTE_NUMBERING_H_

// The hashes by which models index their weights. ops/text/hashing.py is their reference.
#ifndef CPU_KERNELS_OPS_TEXT_HASHING_H_
#define CPU_KERNELS_OPS_TEXT_HASHING_H_

#include "ops/text/text.h"

namespace cpu {

// FarmHash's Fingerprint64, from the pyfarmhash package. Make one while a kernel is created.
class Fingerprinter {
 public:
  Fingerprinter();
  uint64_t operator()(std::string_view text) const { return function_(text.data(), text.size()); }

 private:
  uint64_t (*function_)(const char*, size_t);
};

// SipHash-2-4, as Aumasson and Bernstein define it.
uint64_t SipHash(std::string_view text, uint64_t key0, uint64_t key1);
// One fingerprint of two.
uint64_t ChainFingerprints(uint64_t first, uint64_t second);

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_TEXT_HASHING_H_

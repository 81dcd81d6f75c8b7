// The hashes by which models index their weights. ops/text/hashing.py is their reference.
#ifndef CPU_KERNELS_OPS_TEXT_HASHING_H_
#define CPU_KERNELS_OPS_TEXT_HASHING_H_

#include "ops/text/text.h"

namespace cpu {

// Declines the node unless the host has the next function.
void DeclineUnlessFingerprints();
uint64_t Fingerprint(std::string_view text);
// SipHash-2-4, as Aumasson and Bernstein define it.
uint64_t SipHash(std::string_view text, uint64_t key0, uint64_t key1);
// One fingerprint of two.
uint64_t ChainFingerprints(uint64_t first, uint64_t second);

}  // namespace cpu

#endif  // CPU_KERNELS_OPS_TEXT_HASHING_H_

/* How a string holds its bytes. tensor.h has the functions that most kernels need. */
#ifndef TFHOST_TSTRING_H_
#define TFHOST_TSTRING_H_

#include "tfhost/tensor.h"

TFHOST_BEGIN_C

/* Where a string's bytes are: inside it, on the heap, at a distance from it, or borrowed. */
typedef enum TF_TString_Type {
  TF_TSTR_SMALL = 0,
  TF_TSTR_LARGE = 1,
  TF_TSTR_OFFSET = 2,
  TF_TSTR_VIEW = 3,
  TF_TSTR_TYPE_MASK = 3
} TF_TString_Type;

TF_CAPI_EXPORT TF_TString_Type TF_StringGetType(const TF_TString* string);
/* The bytes that fit in the string's own memory, which a view has none of. */
TF_CAPI_EXPORT size_t TF_StringGetCapacity(const TF_TString* string);

TFHOST_END_C

#endif /* TFHOST_TSTRING_H_ */

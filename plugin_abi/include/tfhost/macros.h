/* Definitions that every header of the plugin ABI shares. */
#ifndef TFHOST_MACROS_H_
#define TFHOST_MACROS_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* TFHOST_CFFI is defined while the host derives its Python declarations from these headers. */
#ifdef TFHOST_CFFI
#define TF_CAPI_EXPORT
#else
#define TF_CAPI_EXPORT __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define TFHOST_BEGIN_C extern "C" {
#define TFHOST_END_C }
#else
#define TFHOST_BEGIN_C
#define TFHOST_END_C
#endif

/* The size of a struct up to the end of a member, without trailing padding. */
#define TF_OFFSET_OF_END(type, member) (offsetof(type, member) + sizeof(((type*)0)->member))

typedef unsigned char TF_Bool;

#endif /* TFHOST_MACROS_H_ */

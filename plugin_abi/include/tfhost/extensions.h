/* What tfhost offers kernels beyond TensorFlow's ABI. All of it is optional: a plugin that should
   also load in TensorFlow declares these functions weak, and tests their addresses. */
#ifndef TFHOST_EXTENSIONS_H_
#define TFHOST_EXTENSIONS_H_

#include "tfhost/macros.h"
#include "tfhost/status.h"

/* The version of this header. It goes up by one in each release that adds to the header, and
   nothing is ever removed or changed. A declaration names its version, unless that is 1. */
#define TFHOST_EXTENSIONS_VERSION 1

TFHOST_BEGIN_C

/* The TFHOST_EXTENSIONS_VERSION of the running tfhost, which may be older or newer than the one
   that the plugin was built with. Neither TensorFlow nor the first release of tfhost has this:

     #pragma weak TFHost_ExtensionsVersion
     int version = TFHost_ExtensionsVersion ? TFHost_ExtensionsVersion() : 0; */
TF_CAPI_EXPORT int TFHost_ExtensionsVersion(void);

/* The most threads that a TFHost_ParallelFor from this thread will use, counting this one. It does
   not change during a call of a kernel, and is 1 inside a task. */
TF_CAPI_EXPORT int TFHost_ThreadCount(void);

/* `slot` is less than the caller's TFHost_ThreadCount(), and no two tasks of one loop have the same
   slot at the same time, so it can index scratch memory. A task must not throw. */
typedef void (*TFHost_Task)(void* data, int64_t index, int slot);

/* Calls `task` for each index in [0, count), and returns when all calls have. Each thread starts on
   its own run of neighbouring indices, then helps the others. Tasks may also run one after another,
   so none may wait for another. Any number of threads may call this at once. */
TF_CAPI_EXPORT void TFHost_ParallelFor(int64_t count, TFHost_Task task, void* data);

/* Call this in TF_InitKernel, before registering. The plugin's kernels then get arrays and
   constants without a copy: an input is aligned only for its elements, and a tensor attribute not
   at all. */
TF_CAPI_EXPORT void TFHost_AcceptUnalignedTensors(void);

/* Reads from a file that env.h can reach, and returns the number of bytes. Only the end of the file
   makes that less than `size`, and it is no error. The first release of tfhost lacks this. */
TF_CAPI_EXPORT size_t TFHost_ReadFile(const char* path, uint64_t offset, size_t size, char* buffer,
                                      TF_Status* status);

/* FarmHash's Fingerprint64, as in StringToHashBucketFast. The first release of tfhost lacks this.
 */
TF_CAPI_EXPORT uint64_t TFHost_Fingerprint64(const char* bytes, size_t size);

/* The address of a symbol in the library of a Python extension module, such as "re2._re2", which is
   imported if need be. Null if there is no such module or symbol. Call it while a kernel is
   created, since it takes the GIL. The first release of tfhost lacks this. */
TF_CAPI_EXPORT void* TFHost_FindModuleSymbol(const char* module, const char* symbol);

TFHOST_END_C

#endif /* TFHOST_EXTENSIONS_H_ */

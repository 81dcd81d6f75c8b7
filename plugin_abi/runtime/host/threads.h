/* How the host sizes the thread pool behind tfhost/extensions.h. */
#ifndef TFHOST_HOST_THREADS_H_
#define TFHOST_HOST_THREADS_H_

#include "tfhost/macros.h"

TFHOST_BEGIN_C

/* Sets how many threads the kernels that this thread calls may use, and returns the previous
   setting. 0 stands for the default: TFHOST_NUM_THREADS, or else tfhost_usable_cpus(""). */
TF_CAPI_EXPORT int tfhost_set_threads(int count);

/* The CPUs that this process may run on, within the quota of its control group. /proc and /sys are
   read under the directory `root`. */
TF_CAPI_EXPORT int tfhost_usable_cpus(const char* root);

TFHOST_END_C

#endif /* TFHOST_HOST_THREADS_H_ */

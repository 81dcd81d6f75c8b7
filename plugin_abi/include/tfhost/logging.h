/* A plugin's log. Errors always reach standard error; tracing shows every line.
 *
 * TensorFlow 2.21 and 2.22 do not export these, so a plugin that calls them loads only in tfhost.
 */
#ifndef TFHOST_LOGGING_H_
#define TFHOST_LOGGING_H_

#include "tfhost/macros.h"

TFHOST_BEGIN_C

typedef enum TF_LogLevel {
  TF_INFO = 0,
  TF_WARNING = 1,
  TF_ERROR = 2,
  TF_FATAL = 3 /* Aborts the process. */
} TF_LogLevel;

/* All three take a printf format. The last two are for detail, which grows with `level`. */
TF_CAPI_EXPORT void TF_Log(TF_LogLevel level, const char* format, ...);
TF_CAPI_EXPORT void TF_VLog(int level, const char* format, ...);
TF_CAPI_EXPORT void TF_DVLog(int level, const char* format, ...);

TFHOST_END_C

#endif /* TFHOST_LOGGING_H_ */

/* What a filesystem says about a path. */
#ifndef TFHOST_FILE_STATISTICS_H_
#define TFHOST_FILE_STATISTICS_H_

#include "tfhost/macros.h"

typedef struct TF_FileStatistics {
  int64_t length;
  int64_t mtime_nsec; /* Since the Unix epoch. */
  bool is_directory;
} TF_FileStatistics;

#endif /* TFHOST_FILE_STATISTICS_H_ */

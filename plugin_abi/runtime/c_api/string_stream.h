#ifndef TFHOST_RUNTIME_STRING_STREAM_H_
#define TFHOST_RUNTIME_STRING_STREAM_H_

#include <string>
#include <vector>

struct TF_StringStream {
  std::vector<std::string> strings;
  size_t next = 0;
};

#endif  // TFHOST_RUNTIME_STRING_STREAM_H_

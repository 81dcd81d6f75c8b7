// What the host tells a graph plugin about one call.
#ifndef TFHOST_RUNTIME_GRAPPLER_ITEM_H_
#define TFHOST_RUNTIME_GRAPPLER_ITEM_H_

#include <cstdint>
#include <string>
#include <vector>

struct TF_GrapplerItem {
  uint64_t graph_id;
  std::vector<std::string> fetches;
  std::vector<std::string> preserved;
};

#endif  // TFHOST_RUNTIME_GRAPPLER_ITEM_H_

// Counts the CPUs that the process can keep busy.
#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <string>
#include <thread>

#include "host/threads.h"

namespace {

int CpusInAffinity() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
  return static_cast<int>(std::thread::hardware_concurrency());
}

// In CPUs. No limit is written as "max" in version 2, and as -1 in version 1.
double QuotaOfGroup(const std::string& folder) {
  double quota = 0, period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : INFINITY;
}

// The quotas of a group's ancestors bind it too. In a container, only the topmost may be visible.
double QuotaAlongPath(const std::string& mount, std::string path) {
  double quota = QuotaOfGroup(mount);
  for (size_t slash; (slash = path.rfind('/')) != std::string::npos; path.resize(slash)) {
    quota = std::min(quota, QuotaOfGroup(mount + path));
  }
  return quota;
}

double Quota(const std::string& root) {
  double quota = INFINITY;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string id, controllers, path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    if (controllers.empty()) {
      quota = std::min(quota, QuotaAlongPath(root + "/sys/fs/cgroup", path));
    } else if (("," + controllers + ",").find(",cpu,") != std::string::npos) {
      // The mount may list the controllers in another order than /proc does.
      for (const std::string& mount :
           {controllers, std::string("cpu"), std::string("cpu,cpuacct")}) {
        quota = std::min(quota, QuotaAlongPath(root + "/sys/fs/cgroup/" + mount, path));
      }
    }
  }
  return quota;
}

}  // namespace

int tfhost_usable_cpus(const char* root) {
  const double cpus = std::min<double>(CpusInAffinity(), std::ceil(Quota(root)));
  return std::max(static_cast<int>(cpus), 1);
}

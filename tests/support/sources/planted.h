// A plugin is compiled once, and the variable PLANTED chooses its bug as it runs.
#include <cstdlib>
#include <string_view>

inline bool Bug(std::string_view name) {
  static const char* const planted = std::getenv("PLANTED");
  return planted != nullptr && name == planted;
}

cmake_minimum_required(VERSION 3.20)
project(posix_fs LANGUAGES C)

set(POSIX_FS_SCHEME "" CACHE STRING "Serve this scheme instead of file:// and bare paths")

if(NOT TARGET tfhost::plugin)
  find_package(tfhost REQUIRED)
endif()

add_library(posix_fs MODULE plugin.c files.c paths.c copy.c options.c)
target_link_libraries(posix_fs PRIVATE tfhost::plugin)
set_target_properties(posix_fs PROPERTIES C_VISIBILITY_PRESET hidden)
if(POSIX_FS_SCHEME)
  target_compile_definitions(posix_fs PRIVATE POSIX_FS_SCHEME="${POSIX_FS_SCHEME}")
endif()

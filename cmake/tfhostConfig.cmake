# find_package(tfhost) defines the target tfhost::plugin. With a version, as in
# find_package(tfhost 0.1), it takes that release or a later one with the same major number.

if(NOT TARGET tfhost::plugin)
  get_filename_component(TFHOST_INCLUDE_DIR "${CMAKE_CURRENT_LIST_DIR}/../../../include" ABSOLUTE)
  get_filename_component(TFHOST_STUB_DIR "${CMAKE_CURRENT_LIST_DIR}/../../stubs" ABSOLUTE)
  include("${CMAKE_CURRENT_LIST_DIR}/tfhostPlugin.cmake")
endif()

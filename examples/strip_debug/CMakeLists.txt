cmake_minimum_required(VERSION 3.20)
project(strip_debug LANGUAGES C)

if(NOT TARGET tfhost::plugin)
  find_package(tfhost REQUIRED)
endif()

add_library(strip_debug MODULE strip_debug.c)
target_link_libraries(strip_debug PRIVATE tfhost::plugin)
set_target_properties(strip_debug PROPERTIES C_VISIBILITY_PRESET hidden)

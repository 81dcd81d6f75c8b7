cmake_minimum_required(VERSION 3.20)
project(scaled_square LANGUAGES C)

if(NOT TARGET tfhost::plugin)
  find_package(tfhost REQUIRED)
endif()

add_library(scaled_square MODULE scaled_square.c)
target_link_libraries(scaled_square PRIVATE tfhost::plugin)
set_target_properties(scaled_square PROPERTIES C_VISIBILITY_PRESET hidden)

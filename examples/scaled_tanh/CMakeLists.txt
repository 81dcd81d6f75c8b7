cmake_minimum_required(VERSION 3.20)
project(scaled_tanh LANGUAGES CXX)

if(NOT TARGET tfhost::plugin)
  find_package(tfhost REQUIRED)
endif()

add_library(scaled_tanh MODULE pass.cc kernel.cc)
target_link_libraries(scaled_tanh PRIVATE tfhost::plugin)
target_compile_features(scaled_tanh PRIVATE cxx_std_17)
set_target_properties(scaled_tanh PROPERTIES CXX_VISIBILITY_PRESET hidden)

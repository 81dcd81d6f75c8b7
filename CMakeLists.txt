cmake_minimum_required(VERSION 3.20)

# pyproject.toml holds the version. CMake takes only its numbers.
file(STRINGS pyproject.toml version REGEX "^version = ")
string(REGEX MATCH "[0-9]+(\\.[0-9]+)+" version "${version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
project(tfhost VERSION ${version} LANGUAGES C CXX)

option(TFHOST_WERROR "Treat compiler warnings as errors" OFF)
option(TFHOST_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

add_compile_options(-Wall -Wextra $<$<BOOL:${TFHOST_WERROR}>:-Werror>)
if(TFHOST_SANITIZE)
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)

# In a wheel, the package's folder is the installation prefix.
if(SKBUILD)
  set(TFHOST_INSTALL_ROOT tfhost/)
endif()
# Every host searches this folder.
set(TFHOST_PLUGIN_INSTALL_DIR ${TFHOST_INSTALL_ROOT}lib/plugins)

add_subdirectory(plugin_abi)
include(CMakePackageConfigHelpers)
write_basic_package_version_file(tfhostConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/tfhostConfig.cmake cmake/tfhostPlugin.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/tfhostConfigVersion.cmake
        DESTINATION ${TFHOST_INSTALL_ROOT}lib/cmake/tfhost)

add_subdirectory(examples/posix_fs)
add_subdirectory(examples/strip_debug)
add_subdirectory(examples/scaled_square)
add_subdirectory(examples/scaled_tanh EXCLUDE_FROM_ALL)
install(TARGETS posix_fs DESTINATION ${TFHOST_PLUGIN_INSTALL_DIR})
# `tfhost plugins new` starts a project from these sources.
install(DIRECTORY examples/posix_fs examples/strip_debug examples/scaled_square
                  examples/scaled_tanh
        DESTINATION ${TFHOST_INSTALL_ROOT}share/examples FILES_MATCHING REGEX "\\.(c|cc|h)$")
# The kit for passes in C++.
install(DIRECTORY plugin_abi/include/tfhost
        DESTINATION ${TFHOST_INSTALL_ROOT}include FILES_MATCHING PATTERN "*.hpp")

file(GLOB bundled_plugins CONFIGURE_DEPENDS plugins/*/CMakeLists.txt)
foreach(list_file IN LISTS bundled_plugins)
  get_filename_component(folder ${list_file} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

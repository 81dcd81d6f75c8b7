# Defines tfhost::plugin, given TFHOST_INCLUDE_DIR and TFHOST_STUB_DIR. A library that links it
# loads in tfhost and in TensorFlow.

set(TFHOST_TENSORFLOW_LAYOUT 2.22 CACHE STRING
  "The TensorFlow whose filesystem table plugins are built with: 2.22, or 2.21 for earlier ones")
if(NOT TFHOST_TENSORFLOW_LAYOUT MATCHES "^2\\.(21|22)$")
  message(FATAL_ERROR "TFHOST_TENSORFLOW_LAYOUT is ${TFHOST_TENSORFLOW_LAYOUT}, not 2.21 or 2.22")
endif()

add_library(tfhost::plugin INTERFACE IMPORTED GLOBAL)
target_compile_definitions(tfhost::plugin INTERFACE TFHOST_FILESYSTEM_LAYOUT=2${CMAKE_MATCH_1})
target_include_directories(tfhost::plugin INTERFACE ${TFHOST_INCLUDE_DIR})
# TensorFlow 2.22 shows its functions only to a library that names its own as dependencies. Empty
# stand-ins put the names there; given as a flag, they leave no run path behind. They come after the
# plugin's own libraries, or a plugin that links libprotobuf would call the one inside TensorFlow.
target_link_libraries(tfhost::plugin INTERFACE "-Wl,--push-state,--no-as-needed \
\"${TFHOST_STUB_DIR}/libtensorflow_framework.so.2\" \"${TFHOST_STUB_DIR}/libtensorflow_cc.so.2\" \
-Wl,--pop-state")
# For the same reason, what the plugin itself defines is never replaced by TensorFlow's.
target_link_options(tfhost::plugin INTERFACE
  LINKER:-Bsymbolic LINKER:--exclude-libs=libprotobuf.a:libprotobuf-lite.a)

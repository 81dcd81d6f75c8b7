# For TensorFlow to load, so it is installed where no host looks for plugins.
add_library(tf_bridge MODULE call.cc plugin.cc)
target_include_directories(tf_bridge PRIVATE ${PROJECT_SOURCE_DIR}/plugin_abi/runtime)
target_link_libraries(tf_bridge PRIVATE tfhost::plugin Threads::Threads)
install(TARGETS tf_bridge DESTINATION ${TFHOST_INSTALL_ROOT}lib/bridge)

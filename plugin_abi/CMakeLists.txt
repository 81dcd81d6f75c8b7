# The runtime, the stand-ins for TensorFlow's libraries, the target that plugins link, and the
# Python modules.

file(GLOB public_headers CONFIGURE_DEPENDS include/tfhost/*.h)
file(GLOB host_headers CONFIGURE_DEPENDS runtime/host/*.h)
file(GLOB runtime_sources CONFIGURE_DEPENDS runtime/*/*.cc)
install(FILES ${public_headers} DESTINATION ${TFHOST_INSTALL_ROOT}include/tfhost)

# --- What plugins build against ---

set(TFHOST_INCLUDE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/include)
set(TFHOST_STUB_DIR ${CMAKE_CURRENT_BINARY_DIR}/stubs)
include(${PROJECT_SOURCE_DIR}/cmake/tfhostPlugin.cmake)

foreach(soname libtensorflow_framework.so.2 libtensorflow_cc.so.2 _pywrap_tensorflow_internal.so)
  string(MAKE_C_IDENTIFIER "stub_${soname}" stub)
  add_library(${stub} SHARED stubs/empty.c)
  set_target_properties(${stub} PROPERTIES
    PREFIX "" SUFFIX "" OUTPUT_NAME ${soname} LIBRARY_OUTPUT_DIRECTORY ${TFHOST_STUB_DIR})
  target_link_options(${stub} PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/stubs/empty.map)
  add_dependencies(tfhost::plugin ${stub})
  install(TARGETS ${stub} DESTINATION ${TFHOST_INSTALL_ROOT}lib/stubs)
endforeach()

# --- The runtime: compiled once, linked under private names and under real ones ---

add_library(tfhost_runtime_objects OBJECT ${runtime_sources})
target_include_directories(tfhost_runtime_objects PUBLIC include runtime)
target_link_libraries(tfhost_runtime_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

set(aliases ${CMAKE_CURRENT_BINARY_DIR}/private_names.ld)
set(defines ${CMAKE_CURRENT_BINARY_DIR}/private_names.h)
set(names_script ${PROJECT_SOURCE_DIR}/cmake/private_names.cmake)
add_custom_command(
  OUTPUT ${aliases} ${defines}
  COMMAND ${CMAKE_COMMAND} -DREADELF=${CMAKE_READELF} -DALIASES=${aliases} -DDEFINES=${defines}
          "-DOBJECTS=$<TARGET_OBJECTS:tfhost_runtime_objects>" -P ${names_script}
  DEPENDS tfhost_runtime_objects $<TARGET_OBJECTS:tfhost_runtime_objects> ${names_script}
  VERBATIM)
add_custom_target(tfhost_private_names DEPENDS ${aliases} ${defines})

# Both have one SONAME, so whichever a process loads first is the only one it has.
foreach(names private real)
  set(runtime tfhost_runtime_${names})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/runtime/${names}.map)
  add_library(${runtime} SHARED)
  add_dependencies(${runtime} tfhost_private_names)
  target_link_libraries(${runtime} PRIVATE tfhost_runtime_objects)
  target_link_options(${runtime} PRIVATE
    ${aliases} LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions)
  set_target_properties(${runtime} PROPERTIES
    OUTPUT_NAME tfhost LIBRARY_OUTPUT_DIRECTORY ${names} LINK_DEPENDS "${aliases};${exports}")
  install(TARGETS ${runtime} DESTINATION ${TFHOST_INSTALL_ROOT}lib/${names})
endforeach()

# --- The Python modules ---

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.SABIModule)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import numpy; print(numpy.get_include(), end='')"
                  OUTPUT_VARIABLE numpy_headers COMMAND_ERROR_IS_FATAL ANY)
  add_custom_command(
    OUTPUT native.c
    COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/python/emit_native.py
            ${CMAKE_C_COMPILER} native.c ${public_headers} ${host_headers}
    DEPENDS python/emit_native.py ${public_headers} ${host_headers}
    VERBATIM)
  Python_add_library(_native MODULE USE_SABI 3.11 WITH_SOABI native.c)
  # Generated glue: nothing to mend, and optimizing it further only slows the build.
  target_compile_options(_native PRIVATE -w -O1)

  # Each python/NAME.c, with any files in python/NAME/, is the hand-written module tfhost._NAME.
  set(modules _native)
  file(GLOB module_sources CONFIGURE_DEPENDS python/*.c)
  foreach(source IN LISTS module_sources)
    get_filename_component(name ${source} NAME_WE)
    file(GLOB parts CONFIGURE_DEPENDS python/${name}/*.c)
    Python_add_library(_${name} MODULE USE_SABI 3.11 WITH_SOABI ${source} ${parts})
    list(APPEND modules _${name})
  endforeach()

  target_include_directories(_program SYSTEM PRIVATE ${numpy_headers})
  foreach(module IN LISTS modules)
    target_include_directories(${module} PRIVATE include runtime)
    target_compile_options(${module} PRIVATE -include ${defines})
    target_link_libraries(${module} PRIVATE tfhost_runtime_private)
    set_target_properties(${module} PROPERTIES INSTALL_RPATH $ORIGIN/lib/private)
    install(TARGETS ${module} DESTINATION ${TFHOST_INSTALL_ROOT})
  endforeach()
endif()

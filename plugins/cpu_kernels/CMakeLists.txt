# The bundled kernels. simd/ is built for each instruction set and the rest only for the
# baseline, so the library loads on any processor.

add_compile_options(-ffp-contract=off -fno-math-errno)
include_directories(.)

file(GLOB sources CONFIGURE_DEPENDS compute/*.cc ops/*.cc ops/*/*.cc)
add_library(cpu_kernels MODULE ${sources} simd/choose.cc)
target_link_libraries(cpu_kernels PRIVATE tfhost::plugin)
# GCC vectorizes a loop that chooses between floats only if it may ignore their exceptions.
target_compile_options(cpu_kernels PRIVATE -O2 -ftree-vectorize -fno-trapping-math)
# The files are short and include the same headers, so each folder compiles faster as one unit.
set_target_properties(cpu_kernels PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
foreach(group compute ops ops/image ops/sparse ops/text)
  file(GLOB members ${group}/*.cc)
  string(MAKE_C_IDENTIFIER ${group} name)
  set_source_files_properties(${members} PROPERTIES UNITY_GROUP ${name})
endforeach()
install(TARGETS cpu_kernels DESTINATION ${TFHOST_PLUGIN_INSTALL_DIR})

function(add_routines name lanes)
  add_library(cpu_kernels_${name} OBJECT simd/routines.cc)
  target_compile_definitions(cpu_kernels_${name} PRIVATE ROUTINES=k${name} LANES=${lanes})
  # Without the last two, GCC rearranges a tile's loops until they no longer fit in registers.
  target_compile_options(cpu_kernels_${name} PRIVATE
    ${ARGN} -O2 "$<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter;-fno-tree-scev-cprop>")
  if(TFHOST_SANITIZE)
    # Unrolled loops with a check on every access take minutes to compile.
    target_compile_definitions(cpu_kernels_${name} PRIVATE KEEP_LOOPS)
    target_compile_options(cpu_kernels_${name} PRIVATE -O1 -g1)
  endif()
  target_link_libraries(cpu_kernels PRIVATE cpu_kernels_${name})
endfunction()

add_routines(Baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_routines(Avx2 8 -mavx2 -mfma -mf16c)
  add_routines(Avx512 16 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
endif()

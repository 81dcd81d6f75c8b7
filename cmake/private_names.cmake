# Gives every TensorFlow function that OBJECTS export a second, private name. Writes ALIASES, a
# linker script that defines those names, and DEFINES, a header through which C code calls them.
# host/tfhost/abi/binding.py renames a plugin's imports by the same rule, and explains it.

execute_process(COMMAND ${READELF} --syms --wide ${OBJECTS}
  OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "(FUNC|OBJECT) +(GLOBAL|WEAK) +DEFAULT +[0-9]+ +[A-Za-z0-9_]+" names "${table}")
list(TRANSFORM names REPLACE ".* " "")
list(REMOVE_DUPLICATES names)

set(aliases "")
set(defines "")
foreach(name IN LISTS names)
  if(name MATCHES "^TF_(.*)")
    string(APPEND aliases "Sg_${CMAKE_MATCH_1} = ${name};\n")
    string(APPEND defines "#define ${name} Sg_${CMAKE_MATCH_1}\n")
  elseif(name MATCHES "^(_Z[A-Z]+)3tsl(.*)")
    string(APPEND aliases "${CMAKE_MATCH_1}3ttK${CMAKE_MATCH_2} = ${name};\n")
  endif()
endforeach()

# These leave an unchanged file alone, so that nothing is rebuilt without need.
file(CONFIGURE OUTPUT ${ALIASES} CONTENT "${aliases}")
file(CONFIGURE OUTPUT ${DEFINES} CONTENT "${defines}")

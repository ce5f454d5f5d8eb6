set(generated exports.inc exports.map)
list(TRANSFORM generated PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)
add_custom_command(OUTPUT ${generated}
  COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DIBVERBS=$<TARGET_FILE:ibverbs> -DRDMACM=$<TARGET_FILE:rdmacm>
          -P ${CMAKE_CURRENT_SOURCE_DIR}/ListExports.cmake
  DEPENDS ibverbs rdmacm ListExports.cmake
  VERBATIM)

verbena_shared_library(verbena-forward
  SOURCES forwarding.cpp ${generated}
  EXPORTS ${CMAKE_CURRENT_BINARY_DIR}/exports.map
  USES ${CMAKE_DL_LIBS})
target_include_directories(verbena-forward PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
# Its functions must end in jumps, in every kind of build: dlopen and the explanations look at who has called them.
target_compile_options(verbena-forward PRIVATE -O2 -fno-sanitize=all -fno-exceptions)
# The loader searches for no name that a loaded library has, so this takes libibverbs' name.
set_target_properties(verbena-forward PROPERTIES NO_SONAME ON)
target_link_options(verbena-forward PRIVATE LINKER:-soname,libibverbs.so.1 LINKER:-z,defs)

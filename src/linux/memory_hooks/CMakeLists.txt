# The version that glibc gives the calls which it has always had.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(libc_version GLIBC_2.2.5)
else()
  set(libc_version GLIBC_2.17)
endif()
configure_file(exports.map.in exports.map @ONLY)

verbena_shared_library(verbena-memory
  EXPORTS ${CMAKE_CURRENT_BINARY_DIR}/exports.map
  USES ${CMAKE_DL_LIBS})
target_include_directories(verbena-memory SYSTEM PRIVATE ${VALGRIND_INCLUDE_DIR})
target_compile_definitions(verbena-memory PRIVATE VERBENA_LIBC_VERSION="${libc_version}")
# Every child process loads it, and it reads the allocator's own memory, so it needs nothing but libc.
target_compile_options(verbena-memory PRIVATE -fno-exceptions -fno-sanitize=all)
# Other libraries call `free` in their constructors, and a lookup at that time would wipe out their dlerror().
target_link_options(verbena-memory PRIVATE -fno-sanitize=all LINKER:-z,initfirst)
add_dependencies(ibverbs verbena-memory)

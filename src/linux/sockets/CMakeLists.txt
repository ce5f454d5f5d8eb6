verbena_shared_library(verbena-sockets
  EXPORTS exports.map
  USES verbena_stream ${CMAKE_DL_LIBS})
# Before glibc 2.34 these hold calls that are wrapped, and the wrappers must find them whenever a program loads them.
target_link_options(verbena-sockets PRIVATE "LINKER:--push-state,--no-as-needed,-lrt,-lutil,--pop-state")
target_compile_options(verbena-sockets PRIVATE -U_FORTIFY_SOURCE)
if(NOT VERBENA_SANITIZE)
  # Every child process loads it, so it brings along only the unwinder, which a cancelled thread must share with libc.
  target_link_options(verbena-sockets PRIVATE -static-libstdc++ LINKER:--gc-sections LINKER:-z,defs)
endif()

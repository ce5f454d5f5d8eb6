verbena_shared_library(verbena-sysfs
  EXPORTS exports.map
  USES verbena_sysfs)
# A thread may be cancelled inside a wrapped call, and the wrappers' frames must need nothing to be unwound.
set_source_files_properties(calls.cpp PROPERTIES COMPILE_OPTIONS "-fno-exceptions;-U_FORTIFY_SOURCE")
if(NOT VERBENA_SANITIZE)
  # Every child process loads it, down to `ls`, so it brings no other library along.
  target_link_options(verbena-sysfs PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections)
endif()

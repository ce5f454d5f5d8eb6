verbena_shared_library(verbena-sockets
  SOURCES confining_calls.cpp descriptor_calls.cpp epoll_set.cpp fault_signals.cpp heirs.cpp interest.cpp limits.cpp
          opening_calls.cpp own_descriptors.cpp process_calls.cpp settings.cpp signal_calls.cpp splicing.cpp
          system_call.cpp transfer_calls.cpp unfollowed_calls.cpp verbs_loader.cpp waiting_calls.cpp withdrawal.cpp
  EXPORTS exports.map
  USES verbena_stream ${CMAKE_DL_LIBS})
target_compile_options(verbena-sockets PRIVATE -U_FORTIFY_SOURCE)
if(NOT VERBENA_SANITIZE)
  # Every child process loads it, so it brings along only the unwinder, which a cancelled thread must share with libc.
  target_link_options(verbena-sockets PRIVATE -static-libstdc++ LINKER:--gc-sections LINKER:-z,defs)
endif()

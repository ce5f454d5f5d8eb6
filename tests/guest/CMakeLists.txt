if(VERBENA_SANITIZE)
  return()
endif()

# A program that is built against the system's rdma-core, as a user's is.
function(verbena_host_program name source)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} ${ARGN})
  target_compile_options(${name} PRIVATE -O0)
endfunction()
verbena_host_program(thread_endings thread_endings.cpp)
verbena_host_program(callback_host callback_host.cpp verbena_cm ibverbs)
verbena_host_program(sandboxed sandboxed.cpp rdmacm ibverbs)

verbena_test(guest COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR} PLAIN)

if(VERBENA_SANITIZE)
  return()
endif()

# As a user has them: the program is built with a sanitizer, and Verbena is not.
function(verbena_checked_program name)
  foreach(sanitizer none address thread)
    set(target ${name}_${sanitizer})
    add_executable(${target} ${name}.cpp)
    target_link_libraries(${target} PRIVATE Threads::Threads ${ARGN})
    target_compile_options(${target} PRIVATE -O0)
    if(NOT sanitizer STREQUAL none)
      target_compile_options(${target} PRIVATE -fsanitize=${sanitizer})
      target_link_options(${target} PRIVATE -fsanitize=${sanitizer})
      set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # To lint it once is enough.
    endif()
  endforeach()
endfunction()
verbena_checked_program(exchange rdmacm ibverbs)
verbena_checked_program(echo_over_tcp)

set(pytest /usr/bin/python3 -m pytest)
verbena_test(containers COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_restrictions.py PLAIN)
verbena_test(containers.share COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_share.py PLAIN)
verbena_test(containers.users COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_users.py PLAIN ROOT)
verbena_test(containers.sanitizers COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_sanitizers.py PLAIN)
verbena_test(containers.gvisor COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_gvisor.py PLAIN LABELS long)
verbena_test(containers.debuggers COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_debuggers.py
  PLAIN LABELS long TIMEOUT 600)

# Linked in, because the switch moves nothing in a process that has loaded the shared one.
find_library(STATIC_URING liburing.a REQUIRED)

add_library(test_socket STATIC socket.cpp)
target_link_libraries(test_socket PUBLIC test_memory Threads::Threads)
verbena_test_options(test_socket)

add_executable(socket_inheritor inheritor.cpp)
target_link_libraries(socket_inheritor PRIVATE test_socket)
verbena_test_options(socket_inheritor)

# The test process is plain. It starts its children with the switch or without.
verbena_test_program(socket_tests
  SOURCES bad_buffer_test.cpp connection.cpp descriptor_test.cpp differential_test.cpp ending_test.cpp epoll_test.cpp
          hand_over_test.cpp inheritance.cpp limits_test.cpp mid_move_test.cpp moving_test.cpp
          own_descriptors_test.cpp resending_test.cpp rsocket_test.cpp sandbox_test.cpp sharing_test.cpp
          threads_test.cpp transfer_test.cpp waiting_test.cpp
  USES test_socket ibverbs rdmacm ${STATIC_URING} ${CMAKE_DL_LIBS})
verbena_compile_as_one(socket_tests)
add_dependencies(socket_tests socket_inheritor verbena)

# A sanitized switch is preloaded ahead of the sanitizer's own library.
set(preloading ENVIRONMENT ASAN_OPTIONS=verify_asan_link_order=0)
if(VERBENA_SANITIZE)
  set(unswitched */Kernel)  # These run none of Verbena's code.
endif()
set(handing_over HandOver.*:Inheritance.*:Sharing.*)
set(harmless OwnDescriptors*:Limits.*:UnderALimit.*:Exiting.*:Sandbox.*:BadBuffers.*)
verbena_test(sockets.calls
  COMMAND socket_tests --gtest_filter=-Threads.*:Differential.*:${handing_over}:${harmless}:${unswitched} ${preloading})
verbena_test(sockets.harmless COMMAND socket_tests --gtest_filter=${harmless}-${unswitched} ${preloading})
verbena_test(sockets.threads COMMAND socket_tests --gtest_filter=Threads.*-${unswitched} LABELS threaded ${preloading})
verbena_test(sockets.hand_over COMMAND socket_tests --gtest_filter=${handing_over}-${unswitched} ${preloading})
verbena_test(sockets.differential COMMAND socket_tests --gtest_filter=Differential.* ${preloading})

if(VERBENA_SANITIZE)
  return()
endif()

# Over a wire a stopped peer acknowledges nothing, and is taken for lost.
set(over_wire Ending Inheritance Sharing Transfers OwnDescriptors Sandbox Exiting)
list(JOIN over_wire ".*/Switched:" over_wire)
verbena_test(sockets.wire
  COMMAND socket_tests --gtest_filter=${over_wire}.*/Switched:HandOver.*/Exec-*Silent*:*NeedNoReader* WIRE)
verbena_test(sockets.differential_wire COMMAND socket_tests --gtest_filter=Differential.* WIRE LABELS long)

add_library(talking_destructor SHARED talking_destructor.cpp)
set_target_properties(talking_destructor PROPERTIES NO_SONAME ON)
target_link_options(talking_destructor PRIVATE -Wl,-soname,librdmacm.so.1)
verbena_test_options(talking_destructor)

set(pytest COMMAND /usr/bin/python3 -m pytest)
verbena_test(sockets.programs ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_programs.py PLAIN SPINS)
verbena_test(sockets.servers ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_servers.py PLAIN SPINS TIMEOUT 600 LABELS long)
verbena_test(sockets.daemons ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_daemons.py PLAIN SPINS TIMEOUT 600 LABELS long)
verbena_test(sockets.cpython ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_cpython.py PLAIN TIMEOUT 600 LABELS long)

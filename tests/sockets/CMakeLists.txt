# Linked in, because the switch moves nothing in a process that has loaded the shared one.
find_library(STATIC_URING liburing.a REQUIRED)

add_library(test_socket STATIC socket.cpp)
target_link_libraries(test_socket PUBLIC test_memory Threads::Threads)
verbena_test_options(test_socket)

add_executable(socket_heir heir.cpp)
target_link_libraries(socket_heir PRIVATE test_socket)
verbena_test_options(socket_heir)

# The test process is plain. It starts its children with the switch or without.
verbena_test_program(socket_tests
  SOURCES connection.cpp descriptor_test.cpp differential_test.cpp ending_test.cpp epoll_test.cpp hand_over_test.cpp
          heirs.cpp moving_test.cpp rsocket_test.cpp threads_test.cpp transfer_test.cpp waiting_test.cpp
  USES test_socket rdmacm ${STATIC_URING} ${CMAKE_DL_LIBS})
verbena_compile_as_one(socket_tests)
add_dependencies(socket_tests socket_heir verbena)

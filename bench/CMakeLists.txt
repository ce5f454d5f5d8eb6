add_executable(floors floors.cpp)
target_link_libraries(floors PRIVATE Threads::Threads)
add_executable(ways ways.cpp)

# Against the system's library, as any program is: `verbena run` puts Verbena in its place.
find_library(SYSTEM_IBVERBS ibverbs REQUIRED)
foreach(program bystanders event_loop polled workloads)
  add_executable(${program} ${program}.cpp endpoint.cpp)
  target_link_libraries(${program} PRIVATE ${SYSTEM_IBVERBS} Threads::Threads)
endforeach()

add_executable(nd_workloads endpoint.cpp nd_workloads.cpp)
target_link_libraries(nd_workloads PRIVATE verbena_nd rdmacm ibverbs)

add_custom_target(bench DEPENDS bystanders event_loop floors polled ways workloads nd_workloads verbena)
if(VERBENA_TESTS)
  add_dependencies(bench deny_cross_memory)
endif()

add_executable(idle_sockets idle_sockets.cpp)
add_executable(request_threads request_threads.cpp)
target_link_libraries(request_threads PRIVATE Threads::Threads)
add_executable(delayed_link delayed_link.cpp)
target_link_libraries(delayed_link PRIVATE Threads::Threads)
add_dependencies(bench delayed_link idle_sockets request_threads)

if(VERBENA_SANITIZE)
  return()
endif()

add_executable(load_by_name load_by_name.cpp)
target_link_libraries(load_by_name PRIVATE ${CMAKE_DL_LIBS})

function(client_test entry name)
  verbena_test(${entry} COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py
    PLAIN SPINS TIMEOUT 400 ${ARGN})
endfunction()

foreach(name connections examples loading rdma_core_suite)
  client_test(clients.${name} ${name})
endforeach()
foreach(name perftest qperf two_hosts)
  client_test(clients.${name} ${name} LABELS long)
endforeach()
foreach(name connections examples perftest qperf rdma_core_suite)
  client_test(clients.wire.${name} ${name} WIRE LABELS long)
endforeach()

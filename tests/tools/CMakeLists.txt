verbena_test_program(tools_tests USES test_verbs SOURCES faults_test.cpp limits_test.cpp)
verbena_compile_as_one(tools_tests)
add_dependencies(tools_tests verbena)
verbena_test(tools.verbs COMMAND tools_tests --gtest_brief=1)
verbena_test(tools.verbs.wire WIRE COMMAND tools_tests --gtest_brief=1)

if(NOT VERBENA_SANITIZE)
  foreach(name capture faults like options port_counters rdma_tool stat)
    verbena_test(tools.${name} COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py PLAIN)
  endforeach()
  verbena_test(tools.faults.wire COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/test_faults.py -k running
    PLAIN WIRE)
endif()

verbena_test_program(fabric_test
  SOURCES agent_life_test.cpp gid_table_test.cpp lease_table_test.cpp node.cpp routing_test.cpp session_test.cpp
          udp_port_test.cpp
  USES verbena_agent_rules)
verbena_compile_as_one(fabric_test)
# A session looks for the agent beside the file that holds its code.
add_dependencies(fabric_test verbena-agent)
file(CREATE_LINK ../../lib/verbena/verbena-agent ${CMAKE_CURRENT_BINARY_DIR}/verbena-agent SYMBOLIC)
verbena_test(system.fabric COMMAND fabric_test --gtest_filter=-SharedUdpPort.* LABELS threaded)
verbena_test(system.udp_port COMMAND fabric_test --gtest_filter=SharedUdpPort.* WIRE ENVIRONMENT VERBENA_TRANSPORT=
  LABELS threaded)

if(NOT VERBENA_SANITIZE)
  verbena_test(system.programs COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR} PLAIN)
endif()

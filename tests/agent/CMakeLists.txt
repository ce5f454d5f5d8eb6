verbena_test_program(fabric_test
  SOURCES agent_fuzz_target.cpp agent_life_test.cpp
          gid_table_test.cpp lease_table_test.cpp node.cpp routing_test.cpp session_test.cpp
          udp_port_test.cpp
  USES verbena_agent_core)
verbena_compile_as_one(fabric_test)
# A session looks for the agent beside the file that holds its code.
add_dependencies(fabric_test verbena-agent)
file(CREATE_LINK ../../lib/verbena/verbena-agent ${CMAKE_CURRENT_BINARY_DIR}/verbena-agent SYMBOLIC)
verbena_test(agent.fabric COMMAND fabric_test --gtest_filter=-SharedUdpPort.* LABELS threaded)
verbena_test(agent.udp_port COMMAND fabric_test --gtest_filter=SharedUdpPort.* WIRE ENVIRONMENT VERBENA_TRANSPORT=
  LABELS threaded)

if(NOT VERBENA_SANITIZE)
  verbena_test(agent.programs COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR} PLAIN)
endif()

verbena_fuzzer(agent_fuzzer SOURCES agent_fuzz_target.cpp
  LAYERS verbena_base verbena_os verbena_wire verbena_report verbena_config verbena_shm verbena_udp verbena_fabric verbena_agent_core)

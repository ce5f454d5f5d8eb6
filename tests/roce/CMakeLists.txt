find_package(rapidcheck REQUIRED)

# Optimised, unlike the tests, since millions of packets pass through it.
add_library(roce_simulator STATIC simulator/ends.cpp simulator/network.cpp simulator/script.cpp)
target_include_directories(roce_simulator PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(roce_simulator PUBLIC verbena_roce)
target_compile_options(roce_simulator PRIVATE -O1)
verbena_compile_as_one(roce_simulator)

# The codec and the state machines, with no process around them.
verbena_test_program(roce_machine_tests
  SOURCES fuzz_target.cpp fuzz_test.cpp icrc_test.cpp incast_test.cpp many_qps_test.cpp packet_test.cpp
          requester_test.cpp responder_test.cpp simulation_test.cpp
  USES roce_simulator rapidcheck)
verbena_compile_as_one(roce_machine_tests)
verbena_test(roce.machines COMMAND roce_machine_tests --gtest_brief=1 ENVIRONMENT RC_PARAMS=seed=1)

# Real processes on the wire.
verbena_test_program(roce_wire_tests SOURCES congestion_test.cpp headers_test.cpp specimens.cpp stranger_test.cpp
  USES test_verbs verbena_cm verbena_wire)
verbena_compile_as_one(roce_wire_tests)
# It links against the system's libibverbs, and libverbena_cm meets Verbena's only when it runs.
set_target_properties(roce_wire_tests PROPERTIES SKIP_BUILD_RPATH ON)
target_link_options(roce_wire_tests PRIVATE LINKER:--allow-shlib-undefined)
verbena_test(roce.strangers COMMAND roce_wire_tests --gtest_filter=Strangers.*:LyingPeer.* WIRE)
verbena_test(roce.network COMMAND roce_wire_tests --gtest_filter=*Congestion*:*Headers.*:SourcePorts.*:Routes.* WIRE)
if(NOT VERBENA_SANITIZE)
  verbena_test(roce.flood COMMAND roce_wire_tests --gtest_filter=ManyStrangers.* WIRE SPINS LABELS long TIMEOUT 400)
  verbena_test(roce.dissection COMMAND /usr/bin/python3 -m pytest ${CMAKE_CURRENT_SOURCE_DIR}/test_dissection.py
    PLAIN LABELS long TIMEOUT 400)
endif()

set(fuzzed congestion_window protocol requester requester_responses responder)
list(TRANSFORM fuzzed REPLACE .+ ${PROJECT_SOURCE_DIR}/src/roce/\\0.cpp)
verbena_fuzzer(roce_fuzzer SOURCES fuzz_target.cpp simulator/ends.cpp ${fuzzed} LAYERS verbena_wire
  UNINSTRUMENTED verbena_device verbena_fabric verbena_udp verbena_shm verbena_config verbena_report verbena_os verbena_base)

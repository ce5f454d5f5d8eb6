# A sanitizer needs memory and descriptors of its own, and hides what a process gives back.
if(VERBENA_SANITIZE)
  return()
endif()

verbena_test_program(survival_tests
  SOURCES agent_death_test.cpp crowding_test.cpp dying_peer_test.cpp exhaustion_test.cpp processes.cpp
          queue_pair_link.cpp shortage.cpp soak_test.cpp socket_link.cpp worker.cpp
  USES test_verbs ${SYSTEM_RDMACM})
verbena_compile_as_one(survival_tests)
add_dependencies(survival_tests verbena)

verbena_test(survival.soak WIRE COMMAND survival_tests --gtest_filter=Soak.*)
verbena_test(survival.memory SPINS COMMAND survival_tests --gtest_filter=-Soak.*)
verbena_test(survival.wire WIRE SPINS COMMAND survival_tests --gtest_filter=-Soak.*:DyingPeer.*)

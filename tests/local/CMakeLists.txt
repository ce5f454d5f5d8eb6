# Nothing here shares verbs objects between threads.
if(VERBENA_SANITIZE STREQUAL thread)
  return()
endif()

verbena_test_program(local_tests USES test_verbs SOURCES
  death_test.cpp host_test.cpp integrity_test.cpp moved_pages_test.cpp revoking_test.cpp ways.cpp ways_test.cpp)
verbena_compile_as_one(local_tests)

verbena_test(local COMMAND local_tests --gtest_brief=1 --gtest_filter=-Huge.* SPINS TIMEOUT 300)
verbena_test(local.huge COMMAND local_tests --gtest_filter=Huge.* TIMEOUT 300)

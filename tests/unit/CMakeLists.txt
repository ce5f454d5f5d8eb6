verbena_test_program(unit_tests USES test_memory verbena_memory SOURCES
  base_test.cpp biased_lock_test.cpp child_test.cpp copy_test.cpp coverage_test.cpp notifier_test.cpp
  memory_map_test.cpp os_test.cpp)
verbena_compile_as_one(unit_tests)
verbena_test(unit COMMAND unit_tests LABELS threaded)

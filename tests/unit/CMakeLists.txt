verbena_test_program(unit_tests SOURCES base_test.cpp child_test.cpp os_test.cpp USES test_memory)
verbena_compile_as_one(unit_tests)
verbena_test(unit COMMAND unit_tests LABELS threaded)

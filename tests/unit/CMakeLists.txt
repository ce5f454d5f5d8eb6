verbena_test_program(unit_tests SOURCES child_test.cpp)
verbena_test(unit COMMAND unit_tests LABELS threaded)

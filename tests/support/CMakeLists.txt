add_library(cross_memory_filter STATIC cross_memory_filter.cpp)
target_include_directories(cross_memory_filter PUBLIC ${PROJECT_SOURCE_DIR}/tests)

add_executable(deny_cross_memory deny_cross_memory.cpp)
target_link_libraries(deny_cross_memory PRIVATE cross_memory_filter)

add_library(test_support STATIC child.cpp main.cpp)
target_link_libraries(test_support PUBLIC cross_memory_filter verbena_os GTest::gmock GTest::gtest)
target_precompile_headers(test_support PRIVATE
  <gmock/gmock.h> <gtest/gtest.h> <infiniband/verbs.h> <chrono> <optional> <random> <span> <thread>)
verbena_test_options(test_support)
add_dependencies(test_support deny_cross_memory)

cmake_minimum_required(VERSION 3.22)
project(Verbena VERSION 0.1.0 DESCRIPTION "RDMA with no hardware, no kernel module and no root" LANGUAGES C CXX)

option(VERBENA_TESTS "Build the tests" ON)
option(VERBENA_BENCH "Build the benchmarks" ON)
option(VERBENA_WERROR "Treat compiler warnings as errors" OFF)
set(VERBENA_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")

include(cmake/Toolchain.cmake)
include(cmake/Targets.cmake)

# Each target of src/ is compiled as one file. That takes a quarter of the time, and inlines across its sources.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
# From the bottom up: a folder depends only on those before it.
foreach(layer base os wire udp fabric device local roce verbs cm stream rdmacm nd sockets sysfs agent cli)
  add_subdirectory(src/${layer})
endforeach()
set(CMAKE_UNITY_BUILD OFF)
add_subdirectory(examples)

if(VERBENA_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(VERBENA_BENCH)
  add_subdirectory(bench)
endif()

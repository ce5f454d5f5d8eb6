# Somebody else's project, which knows Verbena only as an installed package. The tests copy the examples beside it.
cmake_minimum_required(VERSION 3.22)
project(Outside LANGUAGES CXX)

find_package(Verbena 0.1 REQUIRED)

foreach(program ib_cm_client ib_cm_server)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE Verbena::cm)
endforeach()

add_executable(nd_ping_pong nd_ping_pong.cpp)
target_link_libraries(nd_ping_pong PRIVATE Verbena::nd)

enable_testing()
add_test(NAME device COMMAND Verbena::verbena run -- ibv_devinfo -d verbena0)

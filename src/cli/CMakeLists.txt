find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)

add_executable(verbena environment.cpp main.cpp options.cpp program.cpp supervisor.cpp)
target_link_libraries(verbena PRIVATE verbena_fabric CLI11::CLI11 fmt::fmt-header-only)
set_target_properties(verbena PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VERBENA_BIN_DIR})
# CLI11 takes long to optimise, and runs once.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS VERSION="${PROJECT_VERSION}")
add_dependencies(verbena ibverbs rdmacm verbena-agent verbena-sysfs verbena-sockets)

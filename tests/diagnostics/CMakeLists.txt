# Small programs with nothing but the C interfaces, linked against the system's libraries as a user's would be.
add_library(probing_library SHARED probing_library.cpp)
target_link_libraries(probing_library PRIVATE ${SYSTEM_IBVERBS})
add_library(plugin MODULE plugin.cpp)
target_link_libraries(plugin PRIVATE ${SYSTEM_IBVERBS})
add_executable(mistakes
  connection_mistakes.cpp endpoint.cpp fatal_mistakes.cpp main.cpp misuses.cpp request_mistakes.cpp setup_mistakes.cpp
  silent_mistakes.cpp unportable_uses.cpp)
target_link_libraries(mistakes PRIVATE probing_library ${SYSTEM_IBVERBS} ${SYSTEM_RDMACM} Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(mistakes plugin)
target_include_directories(mistakes PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
verbena_test_options(mistakes)
verbena_compile_as_one(mistakes)

set(pytest /usr/bin/python3 -m pytest)
set(files ${CMAKE_CURRENT_SOURCE_DIR}/test_mistakes.py ${CMAKE_CURRENT_SOURCE_DIR}/test_check.py)
verbena_test(diagnostics COMMAND ${pytest} ${files} ${CMAKE_CURRENT_SOURCE_DIR}/test_reports.py)
verbena_test(diagnostics.wire COMMAND ${pytest} ${files} WIRE)
if(NOT VERBENA_SANITIZE)
  verbena_test(diagnostics.advice COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_advice.py ROOT)
  set(clients ${CMAKE_CURRENT_SOURCE_DIR}/test_correct_programs.py)
  verbena_test(diagnostics.correct COMMAND ${pytest} ${clients} SPINS)
  verbena_test(diagnostics.correct.wire COMMAND ${pytest} ${clients} SPINS WIRE)
endif()

verbena_layer(verbena_os USES verbena_base Threads::Threads ${CMAKE_DL_LIBS})

find_path(VALGRIND_INCLUDE_DIR valgrind/memcheck.h)
if(NOT VALGRIND_INCLUDE_DIR)
  message(FATAL_ERROR "valgrind/memcheck.h is missing. Install valgrind (Debian, Ubuntu) or valgrind-devel (Fedora).")
endif()
target_include_directories(verbena_os SYSTEM PRIVATE ${VALGRIND_INCLUDE_DIR})

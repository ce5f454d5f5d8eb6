verbena_layer(verbena_os USES verbena_base Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(verbena_os SYSTEM PRIVATE ${VALGRIND_INCLUDE_DIR})

verbena_layer(verbena_os USES verbena_base Threads::Threads ${CMAKE_DL_LIBS})

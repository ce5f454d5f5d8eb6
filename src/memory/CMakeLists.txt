verbena_layer(verbena_memory USES verbena_device ${CMAKE_DL_LIBS})

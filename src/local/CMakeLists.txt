verbena_layer(verbena_local USES verbena_device ${CMAKE_DL_LIBS})
verbena_data_path(verbena_local)

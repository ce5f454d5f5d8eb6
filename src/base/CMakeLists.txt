verbena_layer(verbena_base)

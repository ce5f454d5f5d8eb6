verbena_layer(verbena_shm USES verbena_report)

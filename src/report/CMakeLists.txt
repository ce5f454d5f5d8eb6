verbena_layer(verbena_report USES verbena_os)

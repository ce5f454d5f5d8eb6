verbena_layer(verbena_fabric USES verbena_udp verbena_os)

verbena_layer(verbena_base SOURCES error.cpp ip_address.cpp report.cpp)

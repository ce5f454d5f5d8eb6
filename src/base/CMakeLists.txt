verbena_layer(verbena_base SOURCES copy.cpp error.cpp ip_address.cpp report.cpp)

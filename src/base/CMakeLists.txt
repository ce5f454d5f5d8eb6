verbena_layer(verbena_base SOURCES call_stack.cpp copy.cpp error.cpp ip_address.cpp report.cpp report_output.cpp)

# Part of librdmacm.so.1, which exports what nothing in it calls.
add_library(verbena_rsockets OBJECT rsockets.cpp)
target_link_libraries(verbena_rsockets PUBLIC verbena_stream)

verbena_layer(verbena_wire SOURCES cm_codec.cpp rdma_cm_header.cpp USES verbena_base)

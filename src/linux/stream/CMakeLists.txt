# It calls the verbs and the RDMA CM, and whoever links it says where those come from. See embedder.hpp.
verbena_layer(verbena_stream USES verbena_report)
verbena_data_path(verbena_stream)

# It calls the verbs and the RDMA CM, and whoever links it says where those come from. See host.hpp.
verbena_layer(verbena_stream
  SOURCES adapter.cpp connection.cpp descriptors.cpp engine.cpp guard.cpp hand_over.cpp holders.cpp inbound.cpp
          journal.cpp link.cpp mover.cpp outbound.cpp polling.cpp reach.cpp reading.cpp remainder.cpp rendezvous.cpp
          replay.cpp sharing.cpp stand_ins.cpp stream.cpp tcp.cpp wait.cpp writing.cpp
  USES verbena_os)
verbena_data_path(verbena_stream)

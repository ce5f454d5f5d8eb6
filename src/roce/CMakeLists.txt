verbena_layer(verbena_roce
  SOURCES
    flow.cpp
    protocol.cpp
    requester.cpp
    requester_responses.cpp
    responder.cpp
  USES verbena_device verbena_udp)

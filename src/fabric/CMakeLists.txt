verbena_layer(verbena_fabric
  SOURCES agent_launcher.cpp agent_link.cpp agent_port.cpp channel.cpp declarations.cpp gid_table.cpp identity.cpp
          interfaces.cpp outbox.cpp port_share.cpp rendezvous.cpp service_thread.cpp session.cpp settings.cpp
  USES verbena_udp verbena_os ${CMAKE_DL_LIBS})

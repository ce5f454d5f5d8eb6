# The rules, apart from the sockets that drive them.
verbena_layer(verbena_agent_rules SOURCES teardown_retries.cpp group_table.cpp lease_table.cpp router.cpp
  USES verbena_fabric verbena_wire)

verbena_layer(verbena_agent_core
  SOURCES address_watch.cpp gateway.cpp member.cpp outboxes.cpp registry.cpp registry_absentees.cpp registry_network.cpp
          registry_outsiders.cpp server.cpp shared_port.cpp fd_store.cpp
  USES verbena_agent_rules)

add_executable(verbena-agent main.cpp)
target_link_libraries(verbena-agent PRIVATE verbena_agent_core)
set_target_properties(verbena-agent PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VERBENA_LIB_DIR})
if(NOT VERBENA_SANITIZE)
  # The first program of a fabric waits for it to start, and it gets no LD_LIBRARY_PATH.
  target_link_options(verbena-agent PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections LINKER:--as-needed)
endif()

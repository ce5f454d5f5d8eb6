verbena_layer(verbena_agent_core
  SOURCES address_tables.cpp admin.cpp announcer.cpp gateway.cpp group_table.cpp lease_table.cpp member.cpp outboxes.cpp
          recovery.cpp registry.cpp router.cpp server.cpp teardown_retries.cpp traffic_meter.cpp
          linux/fd_store.cpp linux/shared_port.cpp
  USES verbena_fabric verbena_wire)

add_executable(verbena-agent linux/main.cpp)
target_link_libraries(verbena-agent PRIVATE verbena_agent_core)
set_target_properties(verbena-agent PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${VERBENA_LIB_DIR})
if(NOT VERBENA_SANITIZE)
  # The first program of a fabric waits for it to start, and it gets no LD_LIBRARY_PATH.
  target_link_options(verbena-agent PRIVATE -static-libstdc++ -static-libgcc LINKER:--gc-sections LINKER:--as-needed)
endif()

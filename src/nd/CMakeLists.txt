verbena_shared_library(verbena_nd
  SOURCES adapter.cpp address.cpp boundary.cpp completion_queue.cpp connector.cpp connector_events.cpp device.cpp
          dispatcher.cpp endpoint.cpp endpoint_requests.cpp listener.cpp overlapped.cpp platform_linux.cpp
          provider.cpp region_table.cpp window_table.cpp
  USES verbena_os rdmacm ibverbs
  EXPORTS exports.map
  SOVERSION 1)
target_include_directories(verbena_nd PUBLIC ${PROJECT_SOURCE_DIR}/include)
verbena_data_path(verbena_nd)

verbena_layer(verbena_os
  SOURCES backoff.cpp biased_lock.cpp distant_memory.cpp doorbell.cpp memory_map.cpp event_loop.cpp fd.cpp
          mapping.cpp proc_file.cpp process.cpp random.cpp thread.cpp
  USES verbena_base Threads::Threads ${CMAKE_DL_LIBS})

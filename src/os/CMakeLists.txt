verbena_layer(verbena_os
  SOURCES event_loop.cpp fd.cpp mapping.cpp random.cpp
  USES verbena_base Threads::Threads)

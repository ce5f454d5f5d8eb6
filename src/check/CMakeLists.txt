verbena_layer(verbena_check
  SOURCES checker.cpp checker_requests.cpp contents.cpp cq_demand.cpp findings.cpp guards.cpp
          leaks.cpp regions.cpp symbols.cpp
  USES verbena_device)

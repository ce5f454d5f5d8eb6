verbena_shared_library(ibverbs
  EXPORTS libibverbs.map
  SOVERSION 1
  USES verbena_check verbena_local verbena_memory verbena_roce)
add_dependencies(ibverbs verbena-agent)

verbena_shared_library(ibverbs
  EXPORTS libibverbs.map
  SOVERSION 1
  USES verbena_check verbena_local verbena_roce)
file(GLOB compat CONFIGURE_DEPENDS compat/*.cpp)
target_sources(ibverbs PRIVATE ${compat})
add_dependencies(ibverbs verbena-agent)

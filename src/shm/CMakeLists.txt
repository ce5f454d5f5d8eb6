verbena_layer(verbena_shm USES verbena_report)

# See version.hpp.
include(${PROJECT_SOURCE_DIR}/cmake/LayoutDigest.cmake)
file(GLOB shared CONFIGURE_DEPENDS *.hpp ../fabric/protocol.hpp ../fabric/gid_table.hpp ../fabric/address_table.hpp)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shared})
verbena_layout_digest(digest ${shared})
target_compile_definitions(verbena_shm PRIVATE VERBENA_LAYOUT_DIGEST=${digest})

# The public headers, and how CMake and pkg-config find them. No file names the prefix, so an installation can be moved.
include(CMakePackageConfigHelpers)
set(package_dir lib/cmake/Verbena)

# The library verbena_<name> becomes Verbena::<name> and verbena-<name>.pc. Users of its header also call LINKS.
function(verbena_public_interface name description)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" "LINKS")
  set_target_properties(verbena_${name} PROPERTIES
    EXPORT_NAME ${name}
    INTERFACE_INCLUDE_DIRECTORIES "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>;$<INSTALL_INTERFACE:include>"
    INTERFACE_COMPILE_FEATURES cxx_std_20)
  target_link_libraries(verbena_${name} INTERFACE ${ARG_LINKS})
  list(TRANSFORM ARG_LINKS PREPEND " -l")
  list(JOIN ARG_LINKS "" links)
  configure_file(library.pc.in verbena-${name}.pc @ONLY)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/verbena-${name}.pc DESTINATION lib/pkgconfig)
endfunction()

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/verbena DESTINATION include)
verbena_public_interface(cm "The InfiniBand connection manager" LINKS ibverbs)
if(TARGET verbena_nd)
  verbena_public_interface(nd "NetworkDirect on Linux")
endif()

install(EXPORT VerbenaTargets NAMESPACE Verbena:: FILE VerbenaConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(VerbenaConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/VerbenaConfigVersion.cmake DESTINATION ${package_dir})

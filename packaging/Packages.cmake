# `cpack` makes the .deb and the tarball.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME verbena)
set(CPACK_PACKAGE_FILE_NAME verbena-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "The Verbena authors")
set(CPACK_PACKAGE_DESCRIPTION
  "Under `verbena run`, an unmodified verbs or RDMA CM program finds a device that\n"
  "works through shared memory or RoCEv2. The system's rdma-core is left as it is.")
string(JOIN "" CPACK_PACKAGE_DESCRIPTION ${CPACK_PACKAGE_DESCRIPTION})
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "rdmacm-utils, ibverbs-utils, libibverbs-dev, librdmacm-dev")
if(CMAKE_CROSSCOMPILING)
  # dpkg-shlibdeps would need the target's packages to be installed here.
  string(REPLACE aarch64 arm64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6, libgcc-s1, libstdc++6")
else()
  # Verbena's libraries come first, or the package would depend on those that they stand in for.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${VERBENA_LIB_DIR})
endif()

include(CPack)

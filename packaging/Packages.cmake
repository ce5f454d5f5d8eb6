# `cpack` makes the .deb and the tarball, and the .rpm where rpmbuild is installed.
set(CPACK_GENERATOR DEB TGZ)
find_program(RPMBUILD rpmbuild)
if(RPMBUILD AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND CPACK_GENERATOR RPM)
endif()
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
  string(REPLACE aarch64 arm64 CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${CMAKE_SYSTEM_PROCESSOR})
endif()

set(CPACK_RPM_FILE_NAME RPM-DEFAULT)
set(CPACK_RPM_PACKAGE_LICENSE MIT)
set(CPACK_RPM_PACKAGE_DESCRIPTION "${CPACK_PACKAGE_DESCRIPTION}")
set(CPACK_RPM_PACKAGE_VENDOR ${CPACK_PACKAGE_CONTACT})
# Otherwise the package would claim to provide libibverbs and librdmacm.
set(CPACK_RPM_PACKAGE_AUTOREQPROV no)
set(CPACK_RPM_SPEC_MORE_DEFINE "%define _build_id_links none")
set(CPACK_RPM_EXCLUDE_FROM_AUTO_FILELIST_ADDITION /usr/lib/cmake /usr/lib/pkgconfig /usr/share/man /usr/share/man/man1
    /usr/share/bash-completion /usr/share/bash-completion/completions)

# From the compiler's headers. dpkg-shlibdeps and rpmbuild would add the libraries that Verbena stands in for.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -E -dM -x c++ -include cstdlib /dev/null OUTPUT_VARIABLE macros)
foreach(macro __GLIBC__ __GLIBC_MINOR__ _GLIBCXX_RELEASE)
  string(REGEX MATCH "define ${macro} ([0-9]+)" definition "${macros}")
  set(${macro} ${CMAKE_MATCH_1})
endforeach()
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6 (>= ${__GLIBC__}.${__GLIBC_MINOR__}), libgcc-s1")
set(CPACK_RPM_PACKAGE_REQUIRES "glibc >= ${__GLIBC__}.${__GLIBC_MINOR__}, libgcc")
if(NOT VERBENA_PRIVATE_LIBSTDCXX)
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libstdc++6 (>= ${_GLIBCXX_RELEASE})")
  string(APPEND CPACK_RPM_PACKAGE_REQUIRES ", libstdc++ >= ${_GLIBCXX_RELEASE}")
endif()

include(CPack)

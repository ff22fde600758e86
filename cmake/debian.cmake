# The Debian packages. The target `deb` writes them into the folder of that name.
set(manuals ${PROJECT_BINARY_DIR}/manuals)
set(debian ${PROJECT_SOURCE_DIR}/deploy/debian)
set(DEBIAN_ARCHITECTURE_x86_64 amd64)
set(DEBIAN_ARCHITECTURE_s390x s390x)
set(CPACK_DEBIAN_PACKAGE_ARCHITECTURE ${DEBIAN_ARCHITECTURE_${CMAKE_SYSTEM_PROCESSOR}})

# On x86-64 the programs come from the conda build, with a package of the libraries that they load.
# The client library comes from Debian's build, since its users link it with Debian's libraries.
if(TENSORKEEP_CONDA_PREFIX)
  set(CPACK_COMPONENTS_ALL cli server carried)
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set(CPACK_COMPONENTS_ALL library)
else()
  set(CPACK_COMPONENTS_ALL cli server library)
endif()

add_custom_target(deb
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${PROJECT_BINARY_DIR}/deb
  COMMAND ${CMAKE_COMMAND} -E env DEB_HOST_ARCH=${CPACK_DEBIAN_PACKAGE_ARCHITECTURE}
          ${CMAKE_CPACK_COMMAND} --config ${PROJECT_BINARY_DIR}/CPackConfig.cmake
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  VERBATIM)
add_custom_target(manuals
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${manuals}
  COMMAND python3 -B -m tools.manuals ${manuals}/cli
          ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:tensorkeep>
  COMMAND python3 -B -m tools.manuals ${manuals}/server
          ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:tensorkeep-server>
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  DEPENDS tensorkeep tensorkeep-server
  VERBATIM)
add_dependencies(deb tk_transfer)
if(server IN_LIST CPACK_COMPONENTS_ALL)
  add_dependencies(deb manuals)
endif()

# Some of these go outside the prefix, so a plain `cmake --install` leaves them all out.
foreach(component cli server)
  install(DIRECTORY ${manuals}/${component}/ DESTINATION share COMPONENT ${component} EXCLUDE_FROM_ALL)
endforeach()
set(copyright ${debian}/copyright DESTINATION)
install(FILES ${copyright} share/doc/tensorkeep COMPONENT cli EXCLUDE_FROM_ALL)
install(FILES ${copyright} share/doc/tensorkeep-server COMPONENT server EXCLUDE_FROM_ALL)
install(FILES ${copyright} share/doc/libtensorkeep-dev COMPONENT library EXCLUDE_FROM_ALL)
set(cli_only COMPONENT cli EXCLUDE_FROM_ALL)
install(FILES ${debian}/gateway.env DESTINATION /etc/tensorkeep ${cli_only})
install(FILES deploy/systemd/tensorkeep-gateway.service DESTINATION /lib/systemd/system ${cli_only})
set(server_only COMPONENT server EXCLUDE_FROM_ALL)
install(FILES ${debian}/server.toml DESTINATION /etc/tensorkeep ${server_only})
install(FILES deploy/systemd/tensorkeep.service DESTINATION /lib/systemd/system ${server_only})
install(FILES deploy/prometheus/alerts.yml DESTINATION share/tensorkeep ${server_only})
install(PROGRAMS deploy/make-secrets.sh DESTINATION share/tensorkeep ${server_only})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/deb)
set(CPACK_PACKAGE_CONTACT "Tensorkeep maintainers <maintainers@tensorkeep.invalid>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "storage service for model checkpoints")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
if(CMAKE_SYSROOT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS
    ${CMAKE_SYSROOT}/lib/${CMAKE_LIBRARY_ARCHITECTURE} ${CMAKE_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
endif()

set(CPACK_DEBIAN_CLI_PACKAGE_NAME tensorkeep)
set(CPACK_DEBIAN_CLI_DESCRIPTION
  "The command-line client. It estimates, pushes and pulls checkpoints in either\nbyte order, and manages a server's quotas, retention and tokens. Its\ngateway for Hugging Face clients has a systemd unit that is not enabled.")
set(CPACK_DEBIAN_CLI_PACKAGE_DEPENDS adduser)
set(CPACK_DEBIAN_CLI_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_CLI_PACKAGE_CONTROL_EXTRA
  ${debian}/cli/conffiles ${debian}/cli/postinst ${debian}/cli/postrm ${debian}/cli/prerm)

set(CPACK_DEBIAN_SERVER_PACKAGE_NAME tensorkeep-server)
set(CPACK_DEBIAN_SERVER_DESCRIPTION
  "The server, with a systemd unit that is not enabled. It keeps checkpoints\ndurably, and serves any slice of them in each client's byte order.")
set(CPACK_DEBIAN_SERVER_PACKAGE_DEPENDS "adduser, ca-certificates")
set(CPACK_DEBIAN_SERVER_PACKAGE_RECOMMENDS "openssl, tensorkeep")
set(CPACK_DEBIAN_SERVER_PACKAGE_CONTROL_EXTRA
  ${debian}/conffiles ${debian}/postinst ${debian}/postrm ${debian}/prerm)

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME libtensorkeep-dev)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION
  "The C++ client as static libraries, with its headers, its CMake package and\nthe protocol's definition.")
set(CPACK_DEBIAN_LIBRARY_PACKAGE_DEPENDS
  "libabsl-dev, libc-ares-dev, libdeflate-dev, libfmt-dev, libgrpc++-dev, libgrpc-dev, libprotobuf-dev, \
libre2-dev, libssl-dev, libxxhash-dev, libzstd-dev, nlohmann-json3-dev, pkgconf, zlib1g-dev")

if(TENSORKEEP_CONDA_PREFIX)
  set(carried_only COMPONENT carried EXCLUDE_FROM_ALL)
  install(FILES ${debian}/libs-copyright
    DESTINATION share/doc/tensorkeep-libs RENAME copyright ${carried_only})
  install(FILES ${debian}/libs-lintian-overrides
    DESTINATION share/lintian/overrides RENAME tensorkeep-libs ${carried_only})
  set(CPACK_TENSORKEEP_CONDA_PREFIX ${TENSORKEEP_CONDA_PREFIX})
  set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/carry_libraries.cmake)

  set(CPACK_DEBIAN_CARRIED_PACKAGE_NAME tensorkeep-libs)
  set(CPACK_DEBIAN_CARRIED_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_CARRIED_DESCRIPTION
    "Private copies of gRPC, OpenSSL and the other libraries that the programs\nload. They are newer than Debian's, and no other program sees them.")

  # dpkg-shlibdeps cannot see from one staged package into another. 2.28 is the conda sysroot's glibc.
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS OFF)
  set(system_libraries "libc6 (>= 2.28), libgcc-s1")
  set(all_libraries "${system_libraries}, tensorkeep-libs (= ${PROJECT_VERSION})")
  set(CPACK_DEBIAN_CARRIED_PACKAGE_DEPENDS "${system_libraries}")
  string(APPEND CPACK_DEBIAN_CLI_PACKAGE_DEPENDS ", ${all_libraries}")
  string(APPEND CPACK_DEBIAN_SERVER_PACKAGE_DEPENDS ", ${all_libraries}")
endif()

set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)

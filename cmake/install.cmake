# What `cmake --install` installs: the two programs, and the client library with its CMake package.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tensorkeep COMPONENT cli)
install(TARGETS tensorkeep-server COMPONENT server)

# Our headers include each other as "core/...", so they get a folder of their own as their root.
set(header_root ${CMAKE_INSTALL_INCLUDEDIR}/tensorkeep)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Tensorkeep)

foreach(name client config core format formats grpc kernels os proto transfer wire)
  set_target_properties(tk_${name} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(tk_${name} INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
  install(TARGETS tk_${name} EXPORT TensorkeepTargets
    ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/tensorkeep COMPONENT library
    INCLUDES DESTINATION ${header_root})
endforeach()

install(DIRECTORY core DESTINATION ${header_root} COMPONENT library FILES_MATCHING PATTERN *.h)
install(DIRECTORY client/formats client/lib client/transfer
  DESTINATION ${header_root}/client COMPONENT library FILES_MATCHING PATTERN *.h)
install(DIRECTORY ${PROJECT_BINARY_DIR}/proto/tensorkeep
  DESTINATION ${header_root} COMPONENT library FILES_MATCHING PATTERN *.h)
install(DIRECTORY proto/tensorkeep DESTINATION ${header_root} COMPONENT library)

write_basic_package_version_file(TensorkeepConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT TensorkeepTargets NAMESPACE Tensorkeep:: DESTINATION ${package_folder} COMPONENT library)
install(
  FILES
    cmake/TensorkeepConfig.cmake cmake/client_dependencies.cmake
    ${PROJECT_BINARY_DIR}/TensorkeepConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT library)

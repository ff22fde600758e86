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

# Installs a header of ours, and all that it includes.
function(tk_install_header header)
  get_property(installed GLOBAL PROPERTY tk_installed_headers)
  if(header IN_LIST installed)
    return()
  endif()
  set_property(GLOBAL APPEND PROPERTY tk_installed_headers ${header})
  cmake_path(GET header PARENT_PATH folder)
  if(header MATCHES "(.*)\\.pb\\.h$")
    set(source proto/${CMAKE_MATCH_1}.proto)
    install(FILES ${PROJECT_BINARY_DIR}/proto/${header} DESTINATION ${header_root}/${folder} COMPONENT library)
  else()
    set(source ${header})
    install(FILES ${header} DESTINATION ${header_root}/${folder} COMPONENT library)
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
  file(STRINGS ${source} lines REGEX "^(#include|import) \"")
  foreach(line IN LISTS lines)
    if(line MATCHES "\"(.*)\\.proto\"")
      tk_install_header(${CMAKE_MATCH_1}.pb.h)
    elseif(line MATCHES "\"(.*)\"")
      tk_install_header(${CMAKE_MATCH_1})
    endif()
  endforeach()
endfunction()

# The public headers, which docs/library.md lists.
foreach(name lib/builder lib/checkpoint lib/client lib/options lib/registry lib/watcher
    transfer/file_source transfer/pull)
  tk_install_header(client/${name}.h)
endforeach()
install(DIRECTORY proto/tensorkeep DESTINATION ${header_root} COMPONENT library)

write_basic_package_version_file(TensorkeepConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(EXPORT TensorkeepTargets NAMESPACE Tensorkeep:: DESTINATION ${package_folder} COMPONENT library)
install(
  FILES
    cmake/TensorkeepConfig.cmake cmake/client_dependencies.cmake
    ${PROJECT_BINARY_DIR}/TensorkeepConfigVersion.cmake
  DESTINATION ${package_folder} COMPONENT library)

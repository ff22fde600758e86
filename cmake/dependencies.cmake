include(${CMAKE_CURRENT_LIST_DIR}/client_dependencies.cmake)

find_package(spdlog CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(pq REQUIRED IMPORTED_TARGET libpq)
pkg_check_modules(curl REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(pugixml REQUIRED IMPORTED_TARGET pugixml)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
find_path(TOMLPLUSPLUS_INCLUDE toml++/toml.h REQUIRED)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
find_program(PROTOC protoc REQUIRED)

# A Python process may already hold another gRPC, and two shared ones crash each other. So a module
# gets Debian's static one; its static protobuf and Abseil are not position-independent. conda-forge
# has no static gRPC, so the wheel renames the symbols of the shared one: see tools/carry_libraries.py.
if(TENSORKEEP_CONDA_PREFIX)
  set(grpc_for_modules PkgConfig::grpc)
else()
  set(grpc_archives grpc++ grpc gpr upb address_sorting)
  set(grpc_for_modules ${grpc_STATIC_LIBRARIES})
  list(REMOVE_ITEM grpc_for_modules ${grpc_archives})
  list(TRANSFORM grpc_archives REPLACE ".+" "-l:lib\\0.a")
  list(PREPEND grpc_for_modules ${grpc_archives})
endif()
add_library(tk_grpc INTERFACE)
target_include_directories(tk_grpc SYSTEM INTERFACE "$<BUILD_INTERFACE:${grpc_INCLUDE_DIRS}>")
set(is_module $<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>)
target_link_libraries(tk_grpc INTERFACE
  "$<BUILD_INTERFACE:$<IF:${is_module},${grpc_for_modules},PkgConfig::grpc>>"
  $<INSTALL_INTERFACE:PkgConfig::grpc>)

find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)

# gRPC's own CMake package insists on code generators for the target, which a cross build lacks.
find_package(PkgConfig REQUIRED)
pkg_check_modules(grpc REQUIRED IMPORTED_TARGET grpc++)
pkg_check_modules(protobuf REQUIRED IMPORTED_TARGET protobuf)
pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET sqlite3)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(deflate REQUIRED IMPORTED_TARGET libdeflate)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(openssl REQUIRED IMPORTED_TARGET openssl)
find_path(TOMLPLUSPLUS_INCLUDE toml++/toml.h REQUIRED)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
find_program(PROTOC protoc REQUIRED)

# A Python process may already hold another gRPC, and two shared ones crash each other. So a module
# gets a static one. Debian's static protobuf and Abseil are not position-independent.
set(grpc_archives grpc++ grpc gpr upb address_sorting)
set(grpc_for_modules ${grpc_STATIC_LIBRARIES})
list(REMOVE_ITEM grpc_for_modules ${grpc_archives})
list(TRANSFORM grpc_archives REPLACE ".+" "-l:lib\\0.a")
add_library(tk_grpc INTERFACE)
target_include_directories(tk_grpc SYSTEM INTERFACE ${grpc_INCLUDE_DIRS})
set(is_module $<STREQUAL:$<TARGET_PROPERTY:TYPE>,MODULE_LIBRARY>)
target_link_libraries(tk_grpc INTERFACE
  "$<IF:${is_module},${grpc_archives};${grpc_for_modules},PkgConfig::grpc>")

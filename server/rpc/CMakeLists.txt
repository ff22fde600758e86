tk_library(tk_rpc
  SOURCES
    audit.cc dispatcher.cc guard.cc handlers.cc log.cc methods.cc slots.cc
    grpc/acceptor.cc grpc/endpoint.cc grpc/rpc_server.cc
  PUBLIC tk_access tk_config tk_http
  PRIVATE ${GRPC_REFLECTION} nlohmann_json::nlohmann_json PkgConfig::grpc spdlog::spdlog)
target_link_libraries(tk_rpc INTERFACE $<TARGET_OBJECTS:tk_service_descriptor>)
add_dependencies(tk_rpc tk_service_descriptor)

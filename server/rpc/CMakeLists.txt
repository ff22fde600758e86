tk_library(tk_rpc
  SOURCES acceptor.cc audit.cc dispatcher.cc endpoint.cc handlers.cc log.cc rpc_server.cc slots.cc
  PUBLIC tk_access tk_config
  PRIVATE ${GRPC_REFLECTION} nlohmann_json::nlohmann_json PkgConfig::grpc spdlog::spdlog)
target_link_libraries(tk_rpc INTERFACE $<TARGET_OBJECTS:tk_service_descriptor>)
add_dependencies(tk_rpc tk_service_descriptor)

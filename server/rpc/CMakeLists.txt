tk_library(tk_rpc
  SOURCES handlers.cc rpc_server.cc slots.cc
  PUBLIC tk_checkpoints
  PRIVATE ${GRPC_REFLECTION} PkgConfig::grpc spdlog::spdlog)
target_link_libraries(tk_rpc INTERFACE $<TARGET_OBJECTS:tk_service_descriptor>)
add_dependencies(tk_rpc tk_service_descriptor)

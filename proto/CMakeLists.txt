# Only messages are generated. core/wire binds them to gRPC, which keeps its headers out of most files.
set(protos)
set(generated)
foreach(name access checkpoint journal manage manifest read save service watch)
  list(APPEND protos ${CMAKE_CURRENT_SOURCE_DIR}/tensorkeep/v1/${name}.proto)
  list(APPEND generated tensorkeep/v1/${name}.pb.cc tensorkeep/v1/${name}.pb.h)
endforeach()

add_custom_command(
  OUTPUT ${generated}
  COMMAND ${PROTOC} --proto_path=${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${CMAKE_CURRENT_BINARY_DIR} ${protos}
  DEPENDS ${protos})

list(REMOVE_ITEM generated tensorkeep/v1/service.pb.cc)
add_library(tk_proto STATIC ${generated})
target_include_directories(tk_proto SYSTEM PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_BINARY_DIR}>)
target_link_libraries(tk_proto PUBLIC PkgConfig::protobuf)
set_target_properties(tk_proto PROPERTIES UNITY_BUILD OFF)

# Nothing refers to the service's descriptor, so a static library would drop it; reflection needs it.
add_library(tk_service_descriptor OBJECT tensorkeep/v1/service.pb.cc)
target_link_libraries(tk_service_descriptor PRIVATE tk_proto)

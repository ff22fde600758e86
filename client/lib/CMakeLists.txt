tk_library(tk_client
  SOURCES
    builder.cc checkpoint.cc chunks.cc client.cc config.cc connection.cc control.cc estimate.cc fetch.cc lease_keeper.cc
    memory_source.cc origin.cc policy_text.cc reuse.cc samples.cc save_request.cc segment_sender.cc spread.cc transport.cc upload.cc
  PUBLIC tk_wire
  PRIVATE absl::flat_hash_map absl::strings tk_config tk_grpc)

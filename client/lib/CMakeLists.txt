tk_library(tk_client
  SOURCES
    builder.cc checkpoint.cc client.cc memory_source.cc policy_text.cc progress_meter.cc upload.cc
    step_ranges.cc update.cc watcher.cc
    rpc/bulk_channels.cc rpc/config.cc rpc/connection.cc rpc/lease_keeper.cc rpc/spread.cc
    rpc/transport.cc
    save/chunks.cc save/differences.cc save/estimate.cc save/origin.cc save/request.cc save/reuse.cc
    save/samples.cc save/segment_sender.cc
    load/differences.cc load/fetch.cc load/remote_read.cc
    local/local_read.cc local/shared_write.cc
  PUBLIC tk_wire
  PRIVATE absl::flat_hash_map absl::strings tk_config tk_format tk_grpc)

tk_library(tk_wire
  SOURCES
    busy.cc byte_buffer.cc framing.cc stream.cc tuning.cc
  PUBLIC tk_core PRIVATE absl::synchronization tk_grpc)

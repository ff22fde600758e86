tk_library(tk_wire SOURCES byte_buffer.cc framing.cc stream.cc PUBLIC tk_core PRIVATE absl::synchronization tk_grpc)

tk_library(tk_transfer
  SOURCES diff.cc file_source.cc output_plan.cc pull.cc scan.cc stream_pieces.cc
  PUBLIC tk_client tk_formats
  PRIVATE absl::flat_hash_map absl::flat_hash_set)

tk_library(tk_segments
  SOURCES
    chunk_reader.cc codec.cc commit_record.cc format.cc index.cc layout.cc plan.cc segment_writer.cc
    shard_lookup.cc
  PUBLIC tk_objects
  PRIVATE tk_kernels PkgConfig::zstd)

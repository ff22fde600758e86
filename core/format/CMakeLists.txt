tk_library(tk_format
  SOURCES
    chunk_decoder.cc chunk_encoder.cc codec.cc commit_record.cc delta.cc digest.cc extents.cc
    index.cc layout.cc objects.cc plan.cc planned_segment.cc remainder.cc shard_lookup.cc
  PUBLIC tk_os
  PRIVATE tk_kernels PkgConfig::zstd)

tk_library(tk_formats
  SOURCES
    format.cc impostors.cc safetensors/dtypes.cc safetensors/header.cc safetensors/safetensors.cc
    safetensors/shard_index.cc
  PUBLIC tk_os
  PRIVATE absl::strings nlohmann_json::nlohmann_json)

tk_library(tk_gateway
  SOURCES callers.cc download.cc gateway.cc hub_json.cc repositories.cc
  PUBLIC tk_http tk_transfer
  PRIVATE absl::strings absl::time nlohmann_json::nlohmann_json)

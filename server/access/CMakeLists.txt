tk_library(tk_access
  SOURCES caller.cc filters.cc local_peer.cc rights.cc tls_files.cc tokens.cc
  PUBLIC tk_checkpoints
  PRIVATE PkgConfig::openssl)

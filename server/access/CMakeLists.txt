tk_library(tk_access
  SOURCES caller.cc guard.cc local_peer.cc tls_files.cc tokens.cc
  PUBLIC tk_checkpoints
  PRIVATE PkgConfig::openssl)

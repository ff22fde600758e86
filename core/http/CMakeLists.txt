tk_library(tk_http
  SOURCES connection_threads.cc http_server.cc local_peer.cc tls_files.cc
  PUBLIC tk_config
  PRIVATE PkgConfig::httplib PkgConfig::openssl)

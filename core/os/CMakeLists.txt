tk_library(tk_os
  SOURCES
    appender.cc ballast.cc descriptor.cc local_socket.cc os.cc posix.cc
  PUBLIC tk_core)

tk_library(tk_os
  SOURCES
    appender.cc ballast.cc host.cc os.cc posix.cc
  PUBLIC tk_core)

tk_library(tk_os
  SOURCES
    appender.cc ballast.cc host.cc os.cc posix.cc range_reader.cc shared_memory.cc
  PUBLIC tk_core
  PRIVATE absl::cleanup)

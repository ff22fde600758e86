tk_library(tk_os SOURCES appender.cc os.cc posix.cc PUBLIC tk_core)

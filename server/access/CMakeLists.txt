tk_library(tk_access SOURCES caller.cc filters.cc rights.cc tokens.cc PUBLIC tk_checkpoints)

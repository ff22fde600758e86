tk_library(tk_objects SOURCES disk_store.cc PUBLIC tk_os)

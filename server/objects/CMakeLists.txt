tk_library(tk_objects
  SOURCES disk_store.cc read_ahead.cc s3/bucket.cc s3/http.cc s3/keys.cc s3/s3_store.cc
  PUBLIC tk_os
  PRIVATE tk_config PkgConfig::curl PkgConfig::openssl PkgConfig::pugixml PkgConfig::deflate absl::strings)

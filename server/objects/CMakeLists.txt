tk_library(tk_objects
  SOURCES
    chunk_cache.cc disk_store.cc read_ahead.cc recent_reads.cc
    s3/bucket.cc s3/deletion_policy.cc s3/http.cc s3/s3_store.cc s3/spools.cc s3/url.cc
    s3/keys/find_keys.cc s3/keys/issuers.cc s3/keys/keys.cc s3/keys/profile.cc s3/keys/renewing_keys.cc
    s3/keys/subprocess.cc
  PUBLIC tk_os
  PRIVATE tk_config PkgConfig::curl PkgConfig::openssl PkgConfig::pugixml PkgConfig::deflate absl::hash absl::strings absl::time
          nlohmann_json::nlohmann_json)

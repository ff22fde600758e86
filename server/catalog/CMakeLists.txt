tk_library(tk_catalog
  SOURCES
    catalog.cc copy.cc schema.cc transaction.cc
    tables/checkpoints.cc tables/history.cc tables/job_leases.cc tables/labels.cc tables/leases.cc
    tables/objects.cc tables/past.cc tables/policies.cc tables/projects.cc tables/revisions.cc
    tables/segments.cc tables/tokens.cc tables/trash.cc tables/usage.cc tables/watchers.cc
    postgres/connection.cc postgres/pipeline.cc
    sqlite/connection.cc sqlite/vfs.cc sqlite/witness.cc
  PUBLIC tk_os
  PRIVATE absl::strings PkgConfig::pq PkgConfig::sqlite)

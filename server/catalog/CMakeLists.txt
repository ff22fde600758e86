tk_library(tk_catalog
  SOURCES
    catalog.cc checkpoint_table.cc copy.cc history_tables.cc label_tables.cc lease_table.cc
    object_tables.cc policy_tables.cc project_tables.cc revision_tables.cc schema.cc token_tables.cc trash_tables.cc
    job_lease_table.cc usage_queries.cc
    postgres/connection.cc
    sqlite/connection.cc sqlite/vfs.cc sqlite/witness.cc
  PUBLIC tk_os
  PRIVATE absl::strings PkgConfig::pq PkgConfig::sqlite)

tk_library(tk_journal
  SOURCES compaction.cc entries.cc journal.cc listing.cc ownership.cc record.cc
  PUBLIC tk_catalog tk_segments
  PRIVATE absl::strings)

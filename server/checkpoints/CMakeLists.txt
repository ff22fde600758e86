tk_library(tk_checkpoints
  SOURCES
    attempt.cc backup.cc begin.cc claims.cc collection.cc commit.cc damage.cc deletion.cc estimate.cc
    inspect.cc labels.cc layout_cache.cc listing.cc migration.cc open.cc pairing.cc read.cc
    rebuild.cc retention.cc rows.cc scrub.cc space.cc stored_checkpoint.cc turn.cc upkeep.cc
    uploads.cc usage.cc verify.cc write.cc
  PUBLIC tk_catalog tk_segments tk_wire)

tk_library(tk_checkpoints
  SOURCES
    state/job_lease.cc state/layout_cache.cc state/lookups.cc state/space.cc
    stored/damage.cc stored/stored_checkpoint.cc
    lifecycle/collector.cc lifecycle/retention.cc lifecycle/upkeep.cc
    load/inspect.cc load/open.cc load/read.cc
    save/attempt.cc save/begin.cc save/claims.cc save/commit.cc save/estimate.cc save/uploads.cc
    save/write.cc
    manage/deletion.cc manage/labels.cc manage/listing.cc manage/usage.cc
    integrity/backup.cc integrity/scrub.cc integrity/verify.cc
    offline/migration.cc offline/pairing.cc offline/rebuild.cc
  PUBLIC tk_catalog tk_segments tk_wire)

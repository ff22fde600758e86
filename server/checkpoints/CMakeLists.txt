tk_library(tk_checkpoints
  SOURCES
    state/cursor.cc state/describe.cc state/job_lease.cc state/label_checks.cc
    state/layout_cache.cc state/lookups.cc state/memory_cache.cc state/space.cc state/store.cc
    stored/blob_matcher.cc stored/damage.cc stored/new_inf.cc stored/region_reader.cc
    stored/stored_checkpoint.cc
    lifecycle/branches.cc lifecycle/collector.cc lifecycle/health.cc lifecycle/policies.cc
    lifecycle/protection.cc lifecycle/removal.cc lifecycle/removal_report.cc lifecycle/retention.cc
    lifecycle/retention_rules.cc lifecycle/rotation.cc lifecycle/trash.cc lifecycle/trash_clock.cc
    lifecycle/upkeep.cc lifecycle/watching.cc
    load/differences.cc load/inspect.cc load/locate.cc load/open.cc load/read.cc
    load/resume_point.cc
    save/attempt.cc save/begin.cc save/chunk_feeder.cc save/claims.cc save/commit.cc
    save/delta_bases.cc save/delta_estimate.cc save/encoding.cc save/estimate.cc save/list_chunks.cc save/make_room.cc
    save/place.cc save/publish.cc save/resumption.cc save/settle.cc save/uploads.cc save/write.cc
    save/write_shared.cc
    manage/deletion.cc manage/labels.cc manage/listing.cc manage/metrics.cc manage/overview.cc
    manage/retain.cc manage/rollback.cc manage/undeletion.cc manage/usage.cc manage/watch.cc
    integrity/backup.cc integrity/object_check.cc integrity/repair.cc integrity/scrub.cc
    integrity/verify.cc
    offline/catch_up.cc offline/migration.cc offline/pairing.cc offline/reconcile.cc
    offline/restoration.cc offline/survey.cc
  PUBLIC tk_journal tk_wire
  PRIVATE absl::flat_hash_map)

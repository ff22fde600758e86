#include "server/catalog/schema.h"

#include <iterator>

#include <absl/strings/str_split.h>

namespace tensorkeep::server {
namespace {

// Migration N leads to schema version N + 1. A released migration must never change. The row
// structs in tables/ say what the columns mean.
constexpr const char* kMigrations[] = {
    R"sql(
CREATE TABLE projects (
  name TEXT PRIMARY KEY, stored_bytes BIGINT NOT NULL, quota_bytes BIGINT, compress BIGINT NOT NULL);
CREATE TABLE usage_history (
  project TEXT, minute BIGINT, stored_bytes BIGINT NOT NULL, PRIMARY KEY (project, minute));
CREATE TABLE policies (
  project TEXT, run TEXT, keep_last BIGINT NOT NULL, keep_every BIGINT NOT NULL,
  keep_best BIGINT NOT NULL, metric TEXT NOT NULL, higher_is_better BIGINT NOT NULL,
  max_age_seconds BIGINT NOT NULL, PRIMARY KEY (project, run));

CREATE TABLE tokens (
  id TEXT PRIMARY KEY, secret_sha256 TEXT NOT NULL UNIQUE, label TEXT NOT NULL,
  created_ms BIGINT NOT NULL);
CREATE TABLE grants (token TEXT, project TEXT, level BIGINT NOT NULL, PRIMARY KEY (token, project));

CREATE TABLE checkpoints (
  id TEXT PRIMARY KEY, project TEXT NOT NULL, run TEXT NOT NULL, step BIGINT NOT NULL,
  sequence BIGINT NOT NULL, begin_key TEXT NOT NULL, tag TEXT NOT NULL, overwrite BIGINT NOT NULL,
  compress BIGINT NOT NULL, lossy BIGINT NOT NULL, has_tensors BIGINT NOT NULL,
  manifest_size BIGINT NOT NULL, manifest_checksum TEXT NOT NULL, segment_count BIGINT NOT NULL,
  blob_count BIGINT NOT NULL, logical_bytes BIGINT NOT NULL, began_ms BIGINT NOT NULL,
  state BIGINT NOT NULL, manifest_object TEXT, commit_object TEXT, reserved_bytes BIGINT NOT NULL,
  stored_bytes BIGINT NOT NULL, lease_until_ms BIGINT NOT NULL, committed_ms BIGINT,
  digest TEXT NOT NULL, nan_count BIGINT NOT NULL, inf_count BIGINT NOT NULL,
  damage TEXT NOT NULL, checked_ms BIGINT NOT NULL,
  marked_bad BIGINT NOT NULL, superseded BIGINT NOT NULL,
  ended_ms BIGINT NOT NULL, end_reason TEXT NOT NULL, delete_key TEXT NOT NULL);
CREATE UNIQUE INDEX checkpoints_by_sequence ON checkpoints (project, run, sequence);
CREATE UNIQUE INDEX checkpoints_by_key ON checkpoints (project, begin_key);
CREATE INDEX checkpoints_by_step ON checkpoints (project, run, step, sequence);
CREATE INDEX checkpoints_by_state ON checkpoints (state, ended_ms, committed_ms);
CREATE INDEX checkpoints_by_delete_key ON checkpoints (delete_key) WHERE delete_key <> '';
CREATE TABLE tags (
  project TEXT, run TEXT, tag TEXT, checkpoint TEXT NOT NULL, PRIMARY KEY (project, run, tag));
CREATE INDEX tags_by_checkpoint ON tags (checkpoint);
CREATE TABLE metrics (
  checkpoint TEXT, name TEXT, value_bits BIGINT NOT NULL, PRIMARY KEY (checkpoint, name));
CREATE TABLE leases (id TEXT PRIMARY KEY, checkpoint TEXT NOT NULL, until_ms BIGINT NOT NULL);
CREATE INDEX leases_by_checkpoint ON leases (checkpoint);

CREATE TABLE objects (
  id TEXT PRIMARY KEY, kind TEXT NOT NULL, project TEXT NOT NULL, run TEXT NOT NULL,
  checkpoint TEXT NOT NULL, number BIGINT NOT NULL, state BIGINT NOT NULL, bytes BIGINT NOT NULL,
  buried_ms BIGINT NOT NULL);
CREATE INDEX objects_by_state ON objects (state, checkpoint);
CREATE INDEX objects_by_project ON objects (project);
CREATE TABLE refs (checkpoint TEXT, object TEXT, PRIMARY KEY (checkpoint, object));
CREATE INDEX refs_by_object ON refs (object);
CREATE TABLE segments (
  checkpoint TEXT, number BIGINT, object TEXT NOT NULL, size BIGINT NOT NULL,
  index_size BIGINT NOT NULL, index_checksum TEXT NOT NULL, digest_terms TEXT NOT NULL,
  nan_count BIGINT NOT NULL, inf_count BIGINT NOT NULL, PRIMARY KEY (checkpoint, number));

CREATE TABLE pairing (catalog TEXT NOT NULL, marker TEXT NOT NULL);
CREATE TABLE turns (
  job TEXT, subject TEXT, holder TEXT NOT NULL, until_ms BIGINT NOT NULL, PRIMARY KEY (job, subject))
)sql",
    R"sql(
ALTER TABLE checkpoints ADD COLUMN job TEXT NOT NULL DEFAULT '';
ALTER TABLE checkpoints ADD COLUMN host TEXT NOT NULL DEFAULT '';
ALTER TABLE checkpoints ADD COLUMN user_name TEXT NOT NULL DEFAULT '';
ALTER TABLE checkpoints ADD COLUMN world_size BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN parent TEXT NOT NULL DEFAULT '';
ALTER TABLE checkpoints ADD COLUMN parent_id TEXT NOT NULL DEFAULT '';
ALTER TABLE checkpoints ADD COLUMN heard_ms BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN new_inf_in TEXT;
ALTER TABLE checkpoints ADD COLUMN marked_good BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN saved_under TEXT NOT NULL DEFAULT '';
ALTER TABLE checkpoints ADD COLUMN overwritten_as TEXT NOT NULL DEFAULT '';
ALTER TABLE checkpoints ADD COLUMN undeleted BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN moved_us BIGINT;
ALTER TABLE checkpoints ADD COLUMN fate BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN conditional BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN unwanted BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN rotated BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN unpublished BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN resume_key TEXT NOT NULL DEFAULT '';
ALTER TABLE checkpoints ADD COLUMN remainder TEXT;
ALTER TABLE checkpoints ADD COLUMN commit_position BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN commit_number BIGINT NOT NULL DEFAULT 0;
ALTER TABLE checkpoints ADD COLUMN delta_base TEXT NOT NULL DEFAULT '';
ALTER TABLE projects ADD COLUMN delta BIGINT NOT NULL DEFAULT 0;
UPDATE checkpoints SET commit_position = sequence WHERE committed_ms IS NOT NULL;
CREATE INDEX checkpoints_by_position ON checkpoints (project, run, commit_position);
ALTER TABLE segments ADD COLUMN remainder_terms TEXT;
ALTER TABLE segments ADD COLUMN pending_bytes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE segments ADD COLUMN borrowed_checked_ms BIGINT NOT NULL DEFAULT 0;
CREATE INDEX checkpoints_unwanted ON checkpoints (project, run) WHERE unwanted = 1;
CREATE INDEX checkpoints_by_overwrite ON checkpoints (job, overwritten_as) WHERE overwritten_as <> '';
CREATE INDEX checkpoints_by_move ON checkpoints (moved_us) WHERE moved_us IS NOT NULL;

CREATE TABLE notes (checkpoint TEXT, name TEXT, value TEXT NOT NULL, PRIMARY KEY (checkpoint, name));
CREATE TABLE former_tags (checkpoint TEXT, tag TEXT, PRIMARY KEY (checkpoint, tag));
CREATE TABLE job_terms (checkpoint TEXT PRIMARY KEY, terms TEXT NOT NULL);
CREATE TABLE job_policies (
  project TEXT, run TEXT, keep_last BIGINT NOT NULL, keep_every BIGINT NOT NULL,
  keep_best BIGINT NOT NULL, metric TEXT NOT NULL, higher_is_better BIGINT NOT NULL,
  max_age_seconds BIGINT NOT NULL, PRIMARY KEY (project, run));
CREATE TABLE trash_clock (id BIGINT PRIMARY KEY, elapsed_us BIGINT NOT NULL, read_ms BIGINT NOT NULL);
CREATE TABLE heads (
  project TEXT, run TEXT, head TEXT NOT NULL, job TEXT NOT NULL, is_rollback BIGINT NOT NULL,
  description TEXT NOT NULL, PRIMARY KEY (project, run));
CREATE TABLE branches (
  project TEXT, run TEXT, after_sequence BIGINT, base_sequence BIGINT NOT NULL,
  PRIMARY KEY (project, run, after_sequence));
CREATE TABLE rollbacks (
  head TEXT PRIMARY KEY, target TEXT NOT NULL, former_latest TEXT NOT NULL,
  superseded_count BIGINT NOT NULL, aborted_count BIGINT NOT NULL, made_ms BIGINT NOT NULL);
CREATE TABLE past_checkpoints (
  id TEXT PRIMARY KEY, project TEXT NOT NULL, run TEXT NOT NULL, sequence BIGINT NOT NULL,
  commit_number BIGINT NOT NULL, entry TEXT NOT NULL);
CREATE INDEX past_by_sequence ON past_checkpoints (project, run, sequence);
CREATE INDEX past_by_number ON past_checkpoints (project, run, commit_number);
CREATE TABLE watchers (
  id TEXT PRIMARY KEY, project TEXT NOT NULL, run TEXT NOT NULL, commit_position BIGINT NOT NULL,
  until_ms BIGINT NOT NULL);

ALTER TABLE pairing ADD COLUMN store TEXT NOT NULL DEFAULT '';
CREATE TABLE revisions (number BIGINT PRIMARY KEY, nonce TEXT NOT NULL, made_ms BIGINT NOT NULL);
CREATE TABLE changes (subject TEXT PRIMARY KEY, revision BIGINT NOT NULL);
CREATE INDEX changes_by_revision ON changes (revision);
-- A dump is restored in the order of names, so this row and this key come last.
CREATE TABLE whole_catalog (id BIGINT PRIMARY KEY);
INSERT INTO whole_catalog VALUES (1);
-- Version 1 kept no record of rollbacks. Each stretch of superseded checkpoints stands for one.
INSERT INTO branches SELECT project, run, sequence, base FROM (
  SELECT project, run, sequence, superseded,
    COALESCE(MAX(CASE WHEN superseded = 0 THEN sequence END) OVER in_order, 0) AS base,
    COALESCE(LEAD(superseded) OVER in_order, 0) AS next_superseded
  FROM checkpoints WHERE state = 2 WINDOW in_order AS (PARTITION BY project, run ORDER BY sequence)
) AS committed WHERE superseded = 1 AND next_superseded = 0
)sql",
};

}  // namespace

Status MigrateSchema(Transaction& tx) {
  tx.Run("CREATE TABLE IF NOT EXISTS schema_versions (version BIGINT PRIMARY KEY)");
  uint64_t version = tx.Number("SELECT MAX(version) FROM schema_versions");
  if (version > std::size(kMigrations)) {
    return Error(StatusCode::kFailedPrecondition,
                 "the catalog has schema version {}, and this server knows {}; use a newer server",
                 version, std::size(kMigrations));
  }
  for (; version < std::size(kMigrations); ++version) {
    for (const absl::string_view statement : absl::StrSplit(kMigrations[version], ';'))
      tx.Run(std::string(statement));
    tx.Run("INSERT INTO schema_versions VALUES ($1)", version + 1);
  }
  return OkStatus();
}

void MarkAsWhole(Transaction& tx) {
  tx.Run("INSERT INTO whole_catalog VALUES (1) ON CONFLICT DO NOTHING");
}

Status CheckIsEmpty(Transaction& tx) {
  for (const std::string_view table : kContentTables) {
    if (tx.Number(fmt::format("SELECT 1 FROM {} LIMIT 1", table)) == 0) continue;
    return Error(StatusCode::kFailedPrecondition,
                 "the catalog to be filled has {} already; unless a migration has just finished "
                 "filling it, name a new, empty one, and a new store",
                 table);
  }
  return OkStatus();
}

}  // namespace tensorkeep::server

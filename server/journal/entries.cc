#include "server/journal/entries.h"

#include "server/catalog/tables/history.h"
#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/past.h"
#include "server/catalog/tables/policies.h"
#include "server/catalog/tables/projects.h"
#include "server/catalog/tables/revisions.h"
#include "server/catalog/tables/tokens.h"

namespace tensorkeep::server {
namespace {

std::string KeyOf(const std::string& subject) { return subject.substr(subject.find(':') + 1); }

Name ScopeOf(const std::string& subject) {
  const std::string key = KeyOf(subject);
  return {key.substr(0, key.find('/')), key.substr(key.find('/') + 1)};
}

v1::CheckpointEntry CheckpointEntryOf(Transaction& tx, const CheckpointRow& row) {
  v1::CheckpointEntry entry;
  entry.set_name(row.name());
  entry.set_sequence(row.sequence);
  *entry.mutable_origin() = OriginOf(tx, row);
  for (const std::string& tag : TagsOf(tx, row.id)) entry.add_tags(tag);
  for (const std::string& tag : FormerTagsOf(tx, row.id)) entry.add_former_tags(tag);
  *entry.mutable_metrics() = MetricMessagesOf(tx, row.id);
  entry.set_marked_bad(row.marked_bad);
  entry.set_marked_good(row.marked_good);
  entry.set_superseded(row.superseded);
  entry.set_damage(row.damage);
  if (row.new_inf_in) entry.set_new_inf_in(*row.new_inf_in);
  entry.set_job(row.job);
  entry.set_conditional(row.conditional);
  entry.set_saved_under(row.saved_under);
  entry.set_overwritten_as(row.overwritten_as);
  entry.set_undeleted(row.undeleted);
  entry.set_unwanted(row.unwanted);
  entry.set_in_trash(row.state == CheckpointState::kTrashed);
  if (row.moved_us) entry.set_moved_us(*row.moved_us);
  entry.set_removed_unix_ms(row.ended_ms);
  entry.set_removal_reason(row.end_reason);
  entry.set_request_key(row.request_key);
  entry.set_unpublished(row.unpublished);
  entry.set_position(row.position);
  entry.set_commit_number(row.commit_number);
  return entry;
}

void ApplyToRow(const v1::CheckpointEntry& entry, CheckpointRow& row) {
  row.sequence = entry.sequence();
  row.host = entry.origin().host();
  row.user = entry.origin().user();
  row.world_size = entry.origin().world_size();
  row.parent = entry.origin().parent();
  row.parent_id = entry.origin().parent_id();
  row.marked_bad = entry.marked_bad();
  row.marked_good = entry.marked_good();
  row.superseded = entry.superseded();
  if (!entry.damage().empty()) row.damage = entry.damage();
  row.new_inf_in = entry.has_new_inf_in() ? std::optional(entry.new_inf_in()) : std::nullopt;
  row.job = entry.job();
  row.conditional = entry.conditional();
  row.saved_under = entry.saved_under();
  row.overwritten_as = entry.overwritten_as();
  row.undeleted = entry.undeleted();
  row.unwanted = entry.unwanted();
  row.state = entry.in_trash() ? CheckpointState::kTrashed : CheckpointState::kCommitted;
  row.fate = entry.in_trash() ? v1::Removal::FATE_IN_TRASH : v1::Removal::FATE_UNSPECIFIED;
  row.moved_us = entry.has_moved_us() ? std::optional(entry.moved_us()) : std::nullopt;
  row.ended_ms = entry.removed_unix_ms();
  row.end_reason = entry.removal_reason();
  row.request_key = entry.request_key();
  row.unpublished = entry.unpublished();
  row.position = entry.position();
  row.commit_number = entry.commit_number();
}

v1::ScopeEntry ScopeEntryOf(Transaction& tx, const Name& scope) {
  v1::ScopeEntry entry;
  if (const std::optional<Policy> policy = FindPolicy(tx, PolicyOwner::kOperator, scope))
    *entry.mutable_operators_policy() = ToMessage(*policy);
  if (scope.run.empty()) {
    const ProjectRow project = GetProject(tx, scope.project);
    if (project.quota_bytes) entry.set_quota_bytes(*project.quota_bytes);
    entry.set_compress(project.compress);
    entry.set_delta(project.delta);
    return entry;
  }
  if (const std::optional<Policy> policy = FindPolicy(tx, PolicyOwner::kJob, scope))
    *entry.mutable_jobs_policy() = ToMessage(*policy);
  if (const std::optional<HeadRow> row = FindHead(tx, scope)) {
    v1::ScopeEntry::Head& head = *entry.mutable_head();
    head.set_id(row->head);
    head.set_job(row->job);
    head.set_is_rollback(row->is_rollback);
    head.set_description(row->description);
  }
  for (const BranchRow& row : ListBranches(tx, scope)) {
    v1::ScopeEntry::Branch& branch = *entry.add_branches();
    branch.set_after_sequence(row.after_sequence);
    branch.set_base_sequence(row.base_sequence);
  }
  return entry;
}

void RestoreScope(Transaction& tx, const Name& scope, const v1::ScopeEntry& entry) {
  for (const PolicyOwner owner : {PolicyOwner::kOperator, PolicyOwner::kJob})
    RemovePolicy(tx, owner, scope);
  if (entry.has_operators_policy())
    PutPolicy(tx, PolicyOwner::kOperator, scope, PolicyOf(entry.operators_policy()));
  if (entry.has_jobs_policy())
    PutPolicy(tx, PolicyOwner::kJob, scope, PolicyOf(entry.jobs_policy()));
  if (scope.run.empty()) {
    ProjectRow project = GetProject(tx, scope.project);
    const bool was_set = project.has_settings();
    project.quota_bytes =
        entry.has_quota_bytes() ? std::optional(entry.quota_bytes()) : std::nullopt;
    project.compress = entry.compress();
    project.delta = entry.delta();
    if (was_set || project.has_settings()) PutProjectSettings(tx, project);
    return;
  }
  ForgetHistory(tx, scope);
  if (const v1::ScopeEntry::Head& head = entry.head(); entry.has_head())
    PutHead(tx, scope, {head.id(), head.job(), head.is_rollback(), head.description()});
  for (const v1::ScopeEntry::Branch& branch : entry.branches())
    PutBranch(tx, scope, {branch.after_sequence(), branch.base_sequence()});
}

}  // namespace

v1::Origin OriginOf(Transaction& tx, const CheckpointRow& row) {
  v1::Origin origin;
  origin.set_host(row.host);
  origin.set_user(row.user);
  origin.set_world_size(row.world_size);
  origin.set_parent(row.parent);
  origin.set_parent_id(row.parent_id);
  for (const NoteRow& stored : NotesOf(tx, row.id)) {
    v1::Origin::Note& note = *origin.add_notes();
    note.set_name(stored.name);
    note.set_value(stored.value);
  }
  return origin;
}

v1::JournalEntry EntryOf(Transaction& tx, const std::string& subject) {
  v1::JournalEntry entry;
  entry.set_subject(subject);
  if (subject.starts_with(kCheckpointSubject)) {
    const std::optional<CheckpointRow> row = FindCheckpoint(tx, KeyOf(subject));
    if (row && row->is_kept()) *entry.mutable_checkpoint() = CheckpointEntryOf(tx, *row);
  } else if (subject.starts_with(kPastSubject)) {
    if (auto past = FindPast(tx, KeyOf(subject))) *entry.mutable_past() = *std::move(past);
  } else if (subject.starts_with(kScopeSubject)) {
    *entry.mutable_scope() = ScopeEntryOf(tx, ScopeOf(subject));
    if (entry.scope().ByteSizeLong() == 0) entry.clear_scope();
  } else if (const std::optional<v1::TokenInfo> token = FindToken(tx, KeyOf(subject))) {
    *entry.mutable_token()->mutable_token() = *token;
    entry.mutable_token()->set_secret_sha256(SecretHashOf(tx, token->id()));
  }
  return entry;
}

void RestoreSubject(Transaction& tx, const v1::JournalEntry& entry) {
  if (entry.subject().starts_with(kScopeSubject))
    return RestoreScope(tx, ScopeOf(entry.subject()), entry.scope());
  if (entry.subject().starts_with(kPastSubject)) {
    const std::string id = KeyOf(entry.subject());
    return entry.has_past() ? InsertPast(tx, id, entry.past()) : ForgetPast(tx, id);
  }
  RemoveToken(tx, KeyOf(entry.subject()));
  if (!entry.has_token()) return;
  // A client that retried its call may have created a second token with the same secret.
  if (const auto twin = FindTokenBySecret(tx, entry.token().secret_sha256()))
    RemoveToken(tx, twin->id());
  InsertToken(tx, entry.token().token(), entry.token().secret_sha256());
}

void RestoreCheckpoint(Transaction& tx, CheckpointRow row, const v1::CheckpointEntry& entry) {
  ApplyToRow(entry, row);
  PutCheckpoint(tx, row);
  for (const std::string& tag : TagsOf(tx, row.id)) RemoveTag(tx, row.id, tag);
  ForgetFormerTags(tx, row.id);
  RemoveMetricsAndNotes(tx, row.id);
  for (const std::string& tag : entry.former_tags()) RetireTag(tx, row.id, tag);
  for (const std::string& tag : entry.tags()) SetTag(tx, row, tag);
  for (const v1::Metric& metric : entry.metrics())
    SetMetric(tx, row.id, {metric.name(), metric.value()});
  for (const v1::Origin::Note& note : entry.origin().notes())
    SetNote(tx, row.id, {note.name(), note.value()});
}

}  // namespace tensorkeep::server

#include "client/gateway/hub_json.h"

#include <set>

#include <absl/time/time.h>
#include <nlohmann/json.hpp>

#include "core/base/text.h"

namespace tensorkeep {

namespace {

using nlohmann::json;

json RefJson(const char* kind, const std::string& name, const std::string& commit) {
  return {{"name", name}, {"ref", fmt::format("refs/{}/{}", kind, name)}, {"targetCommit", commit}};
}

}  // namespace

std::string ModelInfoJson(const std::string& run, const Snapshot& snapshot) {
  json siblings = json::array();
  for (const auto& [path, file] : snapshot.folder->files())
    siblings.push_back(
        {{"rfilename", path}, {"size", file.size()}, {"blobId", snapshot.TagOf(path)}});
  const absl::Time committed = absl::FromUnixMillis(snapshot.folder->info().committed_unix_ms());
  return json{
      {"id", run},
      {"modelId", run},
      {"sha", snapshot.commit},
      {"private", true},
      {"tags", json::array()},
      {"lastModified", absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", committed, absl::UTCTimeZone())},
      {"siblings", std::move(siblings)}}
      .dump();
}

StatusOr<std::string> TreeJson(const Snapshot& snapshot, const std::string& folder,
                               bool is_recursive) {
  const std::string prefix = folder.empty() || folder.ends_with('/') ? folder : folder + "/";
  json entries = json::array();
  std::set<std::string> listed;
  const auto add = [&](const char* type, const std::string& path, uint64_t size) {
    if ((is_recursive || path.find('/', prefix.size()) == std::string::npos) &&
        listed.insert(path).second)
      entries.push_back(
          {{"type", type}, {"path", path}, {"size", size}, {"oid", snapshot.TagOf(path)}});
  };
  const VirtualFolder::Files& files = snapshot.folder->files();
  for (auto file = files.lower_bound(prefix);
       file != files.end() && file->first.starts_with(prefix); ++file) {
    const std::string& path = file->first;
    for (size_t end = path.find('/', prefix.size()); end != std::string::npos;
         end = path.find('/', end + 1))
      add("directory", path.substr(0, end), 0);
    add("file", path, file->second.size());
  }
  if (entries.empty() && !prefix.empty())
    return NotFound("{} has no folder {}", snapshot.folder->info().name(), Quoted(folder));
  return entries.dump();
}

StatusOr<std::string> RefsJson(const Client& client, const Repositories& repositories,
                               const std::string& run) {
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> latest, client.List(run + "@latest"));
  if (latest.empty()) return NotFound("there is no {}", run);
  TK_ASSIGN_OR_RETURN(const std::vector<v1::CheckpointInfo> all, client.List(run + "@"));
  json tags = json::array();
  for (const v1::CheckpointInfo& checkpoint : all) {
    for (const std::string& tag : checkpoint.tags())
      tags.push_back(RefJson("tags", tag, repositories.CommitOf(checkpoint)));
  }
  return json{
      {"branches", json::array({RefJson("heads", "main", repositories.CommitOf(latest.back()))})},
      {"tags", std::move(tags)},
      {"converts", json::array()}}
      .dump();
}

}  // namespace tensorkeep

#include "client/cli/removals.h"

#include <algorithm>

#include <absl/strings/str_join.h>

#include "client/cli/table.h"
#include "core/base/quantity.h"
#include "core/base/text.h"
#include "core/manifest/name.h"

namespace tensorkeep::cli {
namespace {

std::string UndoCommandFor(const std::vector<const v1::Removal*>& in_trash, bool is_whole_trash) {
  constexpr size_t kMostIds = 20;
  const v1::Removal& first = *in_trash.front();
  const bool name_taken = std::ranges::any_of(in_trash, &v1::Removal::name_taken);
  if (is_whole_trash && !name_taken)
    return fmt::format("tensorkeep undelete {} --all",
                       first.name().substr(0, first.name().find('@')));
  if (in_trash.size() > kMostIds)
    return "undelete them by name, or with `tensorkeep undelete RUN --all`, which also brings back "
           "what a run lost earlier";
  std::string command = "tensorkeep undelete";
  for (const v1::Removal* removal : in_trash)
    command += " " + NameById(removal->name(), removal->id());
  return name_taken ? command + " --overwrite" : command;
}

}  // namespace

std::string FormatTags(const v1::Removal& removal) {
  return removal.tags().empty() ? "" : "tagged " + absl::StrJoin(removal.tags(), ", ");
}

void PrintRemovals(const v1::Removals& removed, bool dry_run) {
  for (const v1::Removal& removal : removed.checkpoints()) {
    Say("{}{} {} {}", removal.name(),
        removal.tags().empty() ? "" : fmt::format(" ({})", FormatTags(removal)),
        dry_run ? "would be" : "was", removal.reason());
  }
  if (const uint64_t unlisted = removed.count() - removed.checkpoints_size(); unlisted > 0)
    Say("and {} more; `tensorkeep ls --deleted` lists the trash", unlisted);
  PrintHowToUndo(removed, dry_run);
}

void PrintHowToUndo(const v1::Removals& removed, bool dry_run) {
  std::vector<const v1::Removal*> in_trash;
  for (const v1::Removal& removal : removed.checkpoints()) {
    if (removal.fate() == v1::Removal::FATE_IN_TRASH) in_trash.push_back(&removal);
  }
  const std::string time = FormatDuration(static_cast<double>(removed.trash_seconds()));
  if (!in_trash.empty() && dry_run)
    Say("the trash would keep {} for {}", Counted(in_trash.size(), "checkpoint"), time);
  if (!in_trash.empty() && !dry_run) {
    Say("the trash keeps {} for {}, unless a save needs the room; to undo: {}",
        Counted(in_trash.size(), "checkpoint"), time,
        UndoCommandFor(in_trash, removed.is_whole_trash()));
  }

  for (const auto& [fate, why] :
       {std::pair(v1::Removal::FATE_TURNOVER, "routine turnover skips the trash"),
        {v1::Removal::FATE_PURGED,
         removed.trash_seconds() == 0 ? "the server keeps no trash" : "purged"},
        {v1::Removal::FATE_NO_ROOM, "there is no room to keep it in the trash"}}) {
    if (const auto count = std::ranges::count(removed.checkpoints(), fate, &v1::Removal::fate);
        count > 0)
      Say("{} {} be undeleted: {}", Counted(count, "checkpoint"), dry_run ? "could not" : "cannot",
          why);
  }
}

std::vector<JsonObject> ToJson(const v1::Removals& removed) {
  std::vector<JsonObject> list;
  for (const v1::Removal& removal : removed.checkpoints()) {
    list.push_back(JsonObject()
                       .Add("name", removal.name())
                       .Add("id", removal.id())
                       .Add("tags", removal.tags())
                       .Add("reason", removal.reason())
                       .Add("in_trash", removal.fate() == v1::Removal::FATE_IN_TRASH));
  }
  return list;
}

}  // namespace tensorkeep::cli

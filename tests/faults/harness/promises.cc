#include "tests/faults/harness/promises.h"

#include <algorithm>

namespace tensorkeep {
namespace {

using Info = v1::CheckpointInfo;

Status BrokenPromise(const Info& info, std::string_view how) {
  return Error(StatusCode::kInternal, "BROKEN PROMISE: {} ({}) {}", info.name(), info.id(), how);
}

template <typename Condition>
int64_t CountListed(const RunState& state, Condition condition) {
  return std::ranges::count_if(state.listed, [&](const auto& entry) {
    return condition(entry.second, state.saved.at(entry.first));
  });
}

// Whether the user was told that this policy keeps the checkpoint.
bool PolicyKeeps(const v1::RetentionPolicy& policy, const RunState& state, const Saved& it) {
  const auto is_sound_value = [](const Saved& saved) {
    return saved.seed.has_nan == 0 && !saved.marked_bad;
  };
  const uint64_t newer = CountListed(state, [&](const Info& info, const Saved& other) {
    return !info.superseded() && other.order > it.order;
  });
  const uint64_t better = CountListed(state, [&](const Info& info, const Saved& other) {
    return !info.superseded() && is_sound_value(other) && !other.damaged &&
           other.seed.number < it.seed.number;
  });
  return policy.ByteSizeLong() == 0 || newer < std::max<uint64_t>(policy.last(), 1) ||
         (policy.every() > 0 && it.step % policy.every() == 0) ||
         (is_sound_value(it) && better < policy.best());
}

bool IsToStay(const RunState& state, const std::string& id, bool superseded) {
  const Saved& it = state.saved.at(id);
  const StatedRules& rules = state.rules;
  if ((!rules.operators && !rules.jobs) || it.readers > 0 || it.undeleted) return true;
  return !superseded && ((rules.operators && PolicyKeeps(*rules.operators, state, it)) ||
                         (rules.jobs && PolicyKeeps(*rules.jobs, state, it)));
}

class PromiseChecker {
 public:
  PromiseChecker(const RunState& before, const Orders& orders, const RunState& after)
      : before_(before), orders_(orders), after_(after) {}

  Status Check() const {
    TK_RETURN_IF_ERROR(CheckAJobCanResume(/*mendable_counts=*/false));
    TK_RETURN_IF_ERROR(CheckAJobCanResume(/*mendable_counts=*/true));
    for (const auto& [id, info] : before_.listed) {
      TK_RETURN_IF_ERROR(CheckTagsStay(info));
      if (after_.listed.contains(id)) continue;
      TK_RETURN_IF_ERROR(CheckSomethingRemovedIt(info));
      TK_RETURN_IF_ERROR(CheckItCanBeUndone(info));
    }
    for (const auto& [id, info] : before_.trash) {
      if (!after_.trash.contains(id)) TK_RETURN_IF_ERROR(CheckItMayLeaveTheTrash(info));
    }
    return OkStatus();
  }

 private:
  bool IsOrderedAway(const Info& info) const {
    return orders_.deleted.contains(info.id()) || orders_.purged.contains(info.id());
  }

  // Promise 5. A damaged checkpoint may yet be mended, so it is worth as much as a sound one.
  Status CheckAJobCanResume(bool mendable_counts) const {
    const auto is_usable = [&](const Saved& it) {
      return it.seed.has_nan == 0 && !it.marked_bad && !it.overflowed &&
             (mendable_counts || !it.damaged);
    };
    if (CountListed(after_, [&](const Info&, const Saved& it) { return is_usable(it); }) > 0)
      return OkStatus();
    for (const auto& [id, info] : before_.listed) {
      const Saved& it = after_.saved.at(id);
      if (is_usable(it) && it.seed.has_inf == 0 && !IsOrderedAway(info))
        return BrokenPromise(info, "was the last that a job could resume from");
    }
    return OkStatus();
  }

  Status CheckTagsStay(const Info& info) const {
    if (IsOrderedAway(info)) return OkStatus();
    const auto now = after_.listed.find(info.id());
    for (const std::string& tag : info.tags()) {
      const bool stays =
          now != after_.listed.end() && std::ranges::count(now->second.tags(), tag) > 0;
      if (!stays && !orders_.tags.contains(tag))
        return BrokenPromise(info, "has lost the tag " + tag);
    }
    return OkStatus();
  }

  // Promise 6: only a stated rule or an explicit order removes a checkpoint.
  Status CheckSomethingRemovedIt(const Info& info) const {
    const auto trashed = after_.trash.find(info.id());
    const bool superseded =
        trashed != after_.trash.end() ? trashed->second.superseded() : info.superseded();
    if (IsOrderedAway(info)) return OkStatus();
    if (orders_.step == after_.saved.at(info.id()).step && (orders_.replaces || superseded))
      return OkStatus();
    if (orders_.rolled_back && superseded)
      return BrokenPromise(info, "went with the rollback that superseded it");
    // Background work may come before the action or after it.
    if (IsToStay(before_, info.id(), info.superseded()) && IsToStay(after_, info.id(), superseded))
      return BrokenPromise(info, "is gone, though it was to stay");
    return OkStatus();
  }

  // Promise 6: a mistaken rule or order can be undone.
  Status CheckItCanBeUndone(const Info& info) const {
    if (after_.trash.contains(info.id()) || orders_.purged.contains(info.id())) return OkStatus();
    const Saved& it = after_.saved.at(info.id());
    const StatedRules& rules = after_.rules;
    const bool by_age = rules.operators && rules.operators->max_age_seconds() > 0;
    const bool has_successor = CountListed(after_, [&](const Info&, const Saved& other) {
                                 return other.order > it.order && other.step > it.step;
                               }) > 0;
    const bool is_turnover = it.rules_version == rules.version && !by_age && has_successor &&
                             !orders_.revises && !info.superseded() && !it.undeleted &&
                             orders_.step != it.step && !IsOrderedAway(info);
    return is_turnover || IsReplacedByItsOwnJob(it)
               ? OkStatus()
               : BrokenPromise(info, "is gone, and not in the trash");
  }

  Status CheckItMayLeaveTheTrash(const Info& info) const {
    if (orders_.undeleted.contains(info.id()))
      return after_.listed.contains(info.id()) ? OkStatus()
                                               : BrokenPromise(info, "did not come back");
    if (orders_.purged.contains(info.id()) || IsReplacedByItsOwnJob(after_.saved.at(info.id())))
      return OkStatus();
    return BrokenPromise(info, "has left the trash before its time");
  }

  // The trash has just gained another that the same job saved at the same step.
  bool IsReplacedByItsOwnJob(const Saved& it) const {
    return !it.job.empty() && !it.undeleted &&
           std::ranges::any_of(after_.trash, [&](const auto& entry) {
             const Saved& other = after_.saved.at(entry.first);
             return other.job == it.job && other.step == it.step &&
                    !before_.trash.contains(entry.first);
           });
  }

  const RunState& before_;
  const Orders& orders_;
  const RunState& after_;
};

}  // namespace

Status CheckPromises(const RunState& before, const Orders& orders, const RunState& after) {
  return PromiseChecker(before, orders, after).Check();
}

}  // namespace tensorkeep

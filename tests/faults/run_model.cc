#include "tests/faults/run_model.h"

#include <algorithm>
#include <set>

namespace tensorkeep {

const RunModel::Save* RunModel::AtStep(uint64_t step) const {
  const auto found = std::ranges::find(committed, step, &Save::step);
  return found == committed.end() || found->superseded ? nullptr : &*found;
}

const RunModel::Save* RunModel::Latest(bool healthy) const {
  const Save* latest = nullptr;
  for (const Save& save : committed) {
    if (!save.superseded && (!healthy || save.seed.has_nan == 0)) latest = &save;
  }
  return latest;
}

std::optional<RunModel::Save> RunModel::Begin(std::optional<uint64_t> step, Sample::Seed seed,
                                              bool overwrite) {
  uint64_t highest = 0;
  for (const std::vector<Save>& saves : {uploads, committed}) {
    for (const Save& save : saves) highest = std::max(highest, save.superseded ? 0 : save.step);
  }
  if (step && !overwrite && AtStep(*step) != nullptr) return std::nullopt;
  uploads.push_back({step.value_or(highest + 1), ++begun_, seed, overwrite});
  return uploads.back();
}

StatusCode RunModel::Commit(uint64_t order) {
  const auto open = std::ranges::find(uploads, order, &Save::order);
  if (open == uploads.end()) return StatusCode::kFailedPrecondition;
  const Save save = *open;
  uploads.erase(open);
  const Save* const taken = AtStep(save.step);
  if (taken != nullptr && (!save.overwrite || taken->order > order))
    return StatusCode::kAlreadyExists;
  std::erase_if(committed, [&](const Save& other) { return other.step == save.step; });
  committed.insert(std::ranges::upper_bound(committed, order, {}, &Save::order), save);
  Retain();
  return StatusCode::kOk;
}

void RunModel::Abort(uint64_t order) {
  std::erase_if(uploads, [&](const Save& save) { return save.order == order; });
}

void RunModel::Rollback(uint64_t order) {
  std::erase_if(uploads, [&](const Save& save) { return save.order > order; });
  for (Save& save : committed) save.superseded |= save.order > order;
  Retain();
}

void RunModel::Delete(uint64_t order) {
  std::erase_if(committed, [&](const Save& save) { return save.order == order; });
}

void RunModel::KeepLast(uint64_t count) {
  keep_last_ = count;
  Retain();
}

void RunModel::AddReaders(uint64_t order, int count) {
  for (Save& save : committed) save.readers += save.order == order ? count : 0;
  Retain();
}

void RunModel::Retain() {
  if (keep_last_ == 0) return;
  std::set<uint64_t> kept;
  for (auto save = committed.rbegin(); save != committed.rend() && kept.size() < keep_last_;
       ++save) {
    if (!save->superseded) kept.insert(save->order);
  }
  // The newest healthy one, or if the line has none, the newest that was superseded.
  uint64_t to_resume_from = 0;
  for (const Save& save : committed)
    to_resume_from = save.seed.has_nan == 0 ? save.order : to_resume_from;
  kept.insert(Latest(true) != nullptr ? Latest(true)->order : to_resume_from);

  const uint64_t latest = Latest(false) != nullptr ? Latest(false)->order : 0;
  std::erase_if(committed, [&](const Save& save) {
    return !kept.contains(save.order) && save.readers == 0 && save.order < latest;
  });
}

}  // namespace tensorkeep

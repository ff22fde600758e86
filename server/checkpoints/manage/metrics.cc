#include "server/checkpoints/manage/metrics.h"

#include <map>
#include <set>

#include "server/catalog/tables/history.h"
#include "server/catalog/tables/labels.h"
#include "server/catalog/tables/past.h"

namespace tensorkeep::server {

namespace {

// Returns the entry with the greatest key below `limit`, or the map's end.
template <typename Map>
Map::const_iterator LastBelow(const Map& map, uint64_t limit) {
  const auto next = map.lower_bound(limit);
  return next == map.begin() ? map.end() : std::prev(next);
}

// A run's points, and how they descend from one another. Checkpoints are known by their sequence.
class PointTree {
 public:
  explicit PointTree(const std::vector<BranchRow>& branches) {
    for (const BranchRow& branch : branches) bases_[branch.after_sequence] = branch.base_sequence;
  }

  v1::MetricPoint& Add(uint64_t sequence) { return points_[sequence]; }

  // Sets the points' parents, and returns them in order. A removed point counts as superseded
  // unless `latest` descends from it.
  std::vector<v1::MetricPoint> Finish(const std::optional<CheckpointRow>& latest) {
    for (const auto& [sequence, point] : points_)
      parents_[sequence] = ParentOf(sequence, point.step());
    std::set<uint64_t> line;
    if (latest) {
      for (uint64_t at = ParentOf(latest->sequence, latest->step); at != kNone; at = parents_[at])
        line.insert(at);
    }
    std::vector<v1::MetricPoint> listed;
    listed.reserve(points_.size());
    for (const auto& [sequence, point] : points_) {
      v1::MetricPoint& copy = listed.emplace_back(point);
      if (parents_[sequence] != kNone) copy.set_parent_id(points_.at(parents_[sequence]).id());
      if (point.removed() && latest) copy.set_superseded(!line.contains(sequence));
    }
    return listed;
  }

 private:
  static constexpr uint64_t kNone = 0;

  // Returns the nearest ancestor at a lower step. One at a later step was overwritten, or belongs
  // to an earlier job that used the run's name.
  uint64_t ParentOf(uint64_t sequence, uint64_t step) const {
    uint64_t parent = NearestAncestorOf(sequence);
    while (parent != kNone && points_.at(parent).step() >= step) parent = parents_.at(parent);
    return parent;
  }

  // Each save descends from the one before it, unless a branch lies between them. It then descends
  // from that branch's base.
  uint64_t NearestAncestorOf(uint64_t sequence) const {
    auto point = LastBelow(points_, sequence);
    auto branch = LastBelow(bases_, sequence);
    while (point != points_.end() && branch != bases_.end() && point->first <= branch->first) {
      const uint64_t base = std::min(branch->second, branch->first);
      point = LastBelow(points_, base + 1);
      branch = LastBelow(bases_, base);
    }
    return point == points_.end() ? kNone : point->first;
  }

  // The `base_sequence` of each branch, by its `after_sequence`.
  std::map<uint64_t, uint64_t> bases_;
  std::map<uint64_t, v1::MetricPoint> points_;
  std::map<uint64_t, uint64_t> parents_;
};

void AddPast(Transaction& tx, const Name& run, PointTree& tree) {
  for (const auto& [id, past] : ListPast(tx, run)) {
    v1::MetricPoint& point = tree.Add(past.sequence());
    point.set_id(id);
    point.set_step(past.step());
    point.set_committed_unix_ms(past.committed_unix_ms());
    *point.mutable_metrics() = past.metrics();
    point.set_removed(true);
  }
}

void AddKept(Transaction& tx, const Name& run, PointTree& tree) {
  const std::map<std::string, MetricMessages> metrics = MetricsInRun(tx, run);
  const std::vector<std::string> tagged_list = ListTagged(tx, run);
  const std::set<std::string> tagged(tagged_list.begin(), tagged_list.end());
  for (const CheckpointRow& row : ListAfter(tx, run, 0)) {
    if (!row.is_kept() || row.unpublished || !metrics.contains(row.id)) continue;
    v1::MetricPoint& point = tree.Add(row.sequence);
    point.set_id(row.id);
    point.set_step(row.step);
    point.set_committed_unix_ms(row.committed_ms.value_or(0));
    *point.mutable_metrics() = metrics.at(row.id);
    point.set_superseded(row.superseded);
    point.set_removed(row.state == CheckpointState::kTrashed);
    if (!tagged.contains(row.id)) continue;
    for (const std::string& tag : TagsOf(tx, row.id)) point.add_tags(tag);
  }
}

}  // namespace

StatusOr<std::vector<v1::MetricPoint>> MetricPointsOf(Store& store, const Name& run) {
  return store.catalog().Read([&](Transaction& tx) {
    PointTree tree(ListBranches(tx, run));
    AddPast(tx, run, tree);
    AddKept(tx, run, tree);
    return tree.Finish(ResolveName(tx, {run.project, run.run}));
  });
}

Status ListMetrics(Store& store, const v1::ListMetricsRequest& request,
                   Reply<v1::ListMetricsResponse> reply) {
  TK_ASSIGN_OR_RETURN(const Name run, ParseRunName(request.name()));
  TK_ASSIGN_OR_RETURN(const std::vector<v1::MetricPoint> points, MetricPointsOf(store, run));
  Pager pager(reply);
  for (const v1::MetricPoint& point : points)
    TK_RETURN_IF_ERROR(pager.Added(*pager.page().add_points() = point));
  return pager.Send();
}

}  // namespace tensorkeep::server

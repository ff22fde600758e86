// Everyone who acts on one run, at random: two training jobs, someone who pushes, readers, an
// operator, and rot. After each action it checks the promises, and fails the test if one is broken.
#pragma once

#include <array>
#include <future>
#include <list>
#include <mutex>
#include <random>

#include "tests/faults/harness/node.h"
#include "tests/faults/harness/promises.h"

namespace tensorkeep {

// The ids of the checkpoints that drivers have damaged. Safe to use from several threads.
class DamageLog {
 public:
  void Add(const std::string& id) {
    const std::scoped_lock lock(mutex_);
    ids_.insert(id);
  }
  bool Has(const std::string& id) const {
    const std::scoped_lock lock(mutex_);
    return ids_.contains(id);
  }

 private:
  mutable std::mutex mutex_;
  std::set<std::string> ids_;
};

// For one thread. The runs are p/run0 and so on, and borrow one another's chunks.
class RunDriver {
 public:
  static constexpr int kRuns = 4;
  // The one age that its policies use.
  static constexpr std::chrono::minutes kMaxAge{90};

  // `objects` is the node's folder of objects, on the real disk.
  RunDriver(Node& node, Path objects, DamageLog& damage, int number, uint64_t seed);

  void Act();
  void StopAllReading();
  // While their leases run out. Each must end one way, and be told so.
  void RaceTheLease();
  // After only time has passed.
  void Check() { Check({}); }

 private:
  struct Job {
    v1::Job terms;
    uint64_t step = 0;
    // Someone else has committed or rolled back since it last restored or committed.
    bool overtaken = false;
    bool saving = false;
  };
  struct OpenUpload {
    Upload upload;
    Saved save;
    bool overwrite;
    Job* job;  // Null for a push.
    bool stopped_by_rollback = false;
  };
  struct Reader {
    std::unique_ptr<Checkpoint> checkpoint;
    std::promise<void> released;
    std::future<void> reading;
  };

  // The actions. Each returns what it has asked for.
  Orders Push();
  Orders RestoreJob();
  Orders SaveJob();
  Orders Finish();
  Orders Rollback();
  Orders Delete();
  Orders Undelete();
  Orders Tag();
  Orders Mark();
  Orders Retain();
  Orders Damage();
  Orders StartReading();
  Orders StopReading();
  Orders Contest();

  uint64_t Pick(uint64_t count);
  // Null if there are none.
  const v1::CheckpointInfo* PickFrom(const std::map<std::string, v1::CheckpointInfo>& checkpoints);
  std::string ById(const v1::CheckpointInfo& info) const;
  Sample::Seed NewSeed();
  // Begins a save, and commits it at once or leaves it open.
  Orders Begin(std::optional<uint64_t> step, SaveOptions options, Job* job);
  Orders Finish(std::list<OpenUpload>::iterator open);
  Orders NoteCommit(const OpenUpload& open, const v1::CheckpointInfo& info);
  void SetRule(std::optional<v1::RetentionPolicy>& rule,
               const std::optional<v1::RetentionPolicy>& policy);
  void Refresh();
  void Check(const Orders& orders);
  void CheckNames() const;

  Node& node_;
  const Client& client_;
  const Path objects_;
  DamageLog& damage_;
  const int number_;
  const std::string run_;
  std::mt19937_64 random_;

  RunState checked_;  // As the last check found it.
  RunState state_;
  std::map<std::string, int> rules_versions_;
  uint64_t begun_ = 0;
  std::array<Job, 2> jobs_;
  std::list<OpenUpload> uploads_;
  std::list<Reader> readers_;
  bool racing_ = false;
};

}  // namespace tensorkeep

// A store on a simulated disk, with a ledger of what its client has been promised.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "tests/faults/harness/node.h"
#include "tests/faults/harness/sample.h"
#include "tests/faults/harness/simulated_disk.h"
#include "tests/support/test_os.h"

namespace tensorkeep {

// A call that is under way, or has failed, leaves both its outcomes open.
struct Ledger {
  // For each name, what it may stand for; nothing, where it may be absent.
  std::map<std::string, std::set<std::optional<Sample::Seed>>> names;
  // These are listed, or else in the trash.
  std::set<Sample::Seed> recoverable;
  // Unless it is empty, Rig::Labels gives one of these.
  std::set<std::string> labels;
};

struct Rig {
  explicit Rig(std::unique_ptr<SimulatedDisk> its_disk = std::make_unique<SimulatedDisk>(),
               Ledger promised = {})
      : disk(std::move(its_disk)), ledger(std::move(promised)) {}

  Status Start();
  void Stop() { node.reset(); }
  const Client& client() const { return node->client; }

  // These keep the ledger. Names are PROJECT/RUN@STEP.
  Status Save(const std::string& name, Sample::Seed seed, const SaveOptions& options = {});
  Status Delete(const std::string& name);
  Status Undelete(const std::string& name, Sample::Seed seed);
  Status Purge(const std::string& name);

  // The tags, marks and metrics of project "p", its quota and policy, and the tokens, in one line.
  StatusOr<std::string> Labels() const;
  // `change` takes them from what they are to `wanted`.
  Status Relabel(const std::string& wanted, absl::FunctionRef<Status()> change);

  // Each checkpoint that is listed is whole, and all is as the ledger allows.
  Status CheckLedger() const;

  // Undeletes all of the trash, which must be whole and have what the ledger says.
  Status CheckTrash() const;

  // Once the leases have run out, the files are what the catalog counts; and purging every
  // checkpoint leaves none.
  Status CheckNothingLeaks();

  // All that must hold after a crash, from before the start to an empty store.
  Status Audit();
  // All that was promised must hold even if the catalog was lost in the crash.
  Status AuditWithoutCatalog();

  const std::unique_ptr<SimulatedDisk> disk;
  TestOs os{*disk};
  Ledger ledger;
  std::unique_ptr<Node> node;
};

}  // namespace tensorkeep

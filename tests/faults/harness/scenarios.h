// The operations that the fault tests interrupt.
#pragma once

#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "tests/faults/harness/rig.h"

namespace tensorkeep {

struct Scenario {
  friend void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

  std::string name;
  // Without faults. The same every time, but for random ids.
  std::function<std::unique_ptr<Rig>()> arrange;
  std::function<Status(Rig&)> act;
};

std::vector<Scenario> AllScenarios();

}  // namespace tensorkeep

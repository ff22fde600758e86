// `estimate --params`: the half of that command that needs neither a file nor a server.
#pragma once

#include <vector>

#include "client/cli/command.h"

namespace tensorkeep::cli {

std::vector<Parameter> ForecastFlags();
Status PrintForecast(const Invocation& call);

}  // namespace tensorkeep::cli

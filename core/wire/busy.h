// A busy status is an UNAVAILABLE from a server that is alive but overloaded. Clients retry it
// without a time limit.
#pragma once

#include <string_view>

#include "core/base/status.h"

namespace tensorkeep::wire {

Status Busy(std::string_view why);
bool IsBusy(const Status& status);

// gRPC carries only a code and a message, so service.proto marks a busy answer by the start of its
// message. Call this on a status that has come over the wire, so that IsBusy works on it.
void RecognizeBusy(Status& received);

}  // namespace tensorkeep::wire

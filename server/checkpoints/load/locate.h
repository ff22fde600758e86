// Tells a client on this host where the slices of a checkpoint lie in its segments.
#pragma once

#include <vector>

#include <absl/functional/function_ref.h>

#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/read.pb.h"

namespace tensorkeep::server {

// Returns a ticket for descriptors of the segments, in the order given.
using IssueTicket = absl::FunctionRef<v1::Ticket(std::vector<Hash> segments)>;

Status Locate(Store& store, const v1::LocateRequest& request, IssueTicket issue,
              Reply<v1::LocateResponse> reply);

}  // namespace tensorkeep::server

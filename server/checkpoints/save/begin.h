// Admitting a save.
#pragma once

#include "core/format/planned_segment.h"
#include "server/checkpoints/state/reply.h"
#include "server/checkpoints/state/store.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep::server {

// `request` must hold the whole manifest, with its parts already joined.
Status Begin(Store& store, v1::BeginRequest request, Reply<v1::BeginResponse> reply);

// Adds one segment of the plan to any response that has a list of `segments`.
template <typename Response>
Status AddSegment(const Plan& plan, uint32_t number, Pager<Response>& pager) {
  v1::Segment& segment = *pager.page().add_segments();
  DescribeSegment(plan, number, segment);
  return pager.Added(segment);
}

template <typename Response>
Status AddWholePlan(const Plan& plan, Pager<Response>& pager) {
  for (uint32_t number = 0; number < plan.segments().size(); ++number)
    TK_RETURN_IF_ERROR(AddSegment(plan, number, pager));
  return OkStatus();
}

}  // namespace tensorkeep::server

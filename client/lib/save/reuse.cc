#include "client/lib/save/reuse.h"

#include <algorithm>
#include <utility>

#include "client/lib/save/chunks.h"
#include "core/base/stop.h"
#include "core/manifest/name.h"
#include "core/tensor/byte_order.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep {
namespace {

StatusOr<std::string> IdOfBase(Connection& connection, const SaveOptions& options) {
  TK_ASSIGN_OR_RETURN(Name name, ParseName(options.base));
  if (name.version == Name::Version::kNone) name.version = Name::Version::kLatest;
  v1::ListRequest request;
  request.set_prefix(name.ToString());
  TK_ASSIGN_OR_RETURN(const auto found,
                      connection.Ask<v1::ListResponse>(request, options.control.stop));
  return found.checkpoints().empty() ? "" : found.checkpoints(0).id();
}

}  // namespace

StatusOr<Base> Base::Fetch(Connection& connection, const SaveOptions& options,
                           const std::string& latest_id) {
  Base base;
  if (!options.reuse) return base;
  TK_ASSIGN_OR_RETURN(base.id_, options.base.empty() ? latest_id : IdOfBase(connection, options));
  if (base.id_.empty()) return base;

  v1::ListChunksRequest request;
  request.set_checkpoint_id(base.id_);
  const auto listed = connection.AskEach<v1::ListChunksResponse>(request, options.control.stop);
  if (absl::IsNotFound(listed.status())) return base;  // The base has just been deleted.
  TK_RETURN_IF_ERROR(listed.status());
  for (const v1::ListChunksResponse& segment : *listed) {
    std::vector<Hash>& checksums = base.segments_[segment.segment()];
    std::string_view rest = segment.checksums();
    for (; const std::optional<Hash> checksum = Hash::Decode(rest.substr(0, Hash::kSize));
         rest.remove_prefix(Hash::kSize)) {
      base.first_places_.emplace(*checksum,
                                 Place{segment.segment(), static_cast<uint32_t>(checksums.size())});
      checksums.push_back(*checksum);
    }
  }
  return base;
}

// Equal chunks are common (masks, zeros). The server reuses an old segment only if half of it is
// claimed, so prefer the chunk at the same position, and then the one after the last match.
std::optional<Base::Place> Base::Find(const Hash& checksum, Place same, Place following) const {
  const auto first = first_places_.find(checksum);
  if (first == first_places_.end()) return std::nullopt;
  for (const Place place : {same, following}) {
    const auto segment = segments_.find(place.segment);
    if (segment != segments_.end() && place.chunk < segment->second.size() &&
        segment->second[place.chunk] == checksum)
      return place;
  }
  return first->second;
}

void Base::MarkAsOriginalOfCopy(const google::protobuf::RepeatedPtrField<v1::Segment>& plan) {
  const auto is_cut_alike = [this](const v1::Segment& segment) {
    const auto same = segments_.find(segment.number());
    const StatusOr<std::vector<PlannedChunk>> chunks = ChunksOf(segment);
    return same != segments_.end() && chunks.ok() && chunks->size() == same->second.size();
  };
  is_original_ =
      std::cmp_equal(plan.size(), segments_.size()) && std::ranges::all_of(plan, is_cut_alike);
}

StatusOr<Base::Comparison> Base::Compare(const v1::Segment& segment, const Source& source,
                                         const std::stop_token& stop) const {
  Comparison result;
  if (empty()) return result;
  Place same = {segment.number(), 0};
  const auto claim = [&](const Hash& checksum, Place place) {
    v1::Claim& added = *result.claims.Add();
    added.set_chunk(same.chunk);
    added.set_checksum(checksum.Encode());
    added.set_base_segment(place.segment);
    added.set_base_chunk(place.chunk);
  };
  if (is_original_) {
    for (const Hash& checksum : segments_.at(segment.number())) {
      claim(checksum, same);
      ++same.chunk;
    }
    return result;
  }

  TK_ASSIGN_OR_RETURN(const std::vector<PlannedChunk> chunks, ChunksOf(segment));
  Place following = same;
  TK_RETURN_IF_ERROR(ForEachGroup(source, chunks, kCanonicalOrder, [&](const wire::Payload& group) {
    for (const Bytes chunk : group.pieces) {
      const Hash checksum = result.checksums.emplace_back(HashOf(chunk));
      if (const std::optional<Place> place = Find(checksum, same, following)) {
        claim(checksum, *place);
        following = *place;
      }
      ++same.chunk;
      ++following.chunk;
    }
    return CheckStop(stop);
  }));
  return result;
}

}  // namespace tensorkeep

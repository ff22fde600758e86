#include "client/lib/save/reuse.h"

#include <algorithm>
#include <utility>

#include "client/lib/save/chunks.h"
#include "core/base/stop.h"
#include "core/manifest/name.h"
#include "core/tensor/byte_order.h"
#include "tensorkeep/v1/manage.pb.h"

namespace tensorkeep {

StatusOr<std::string> IdOfBase(Connection& connection, const SaveOptions& options) {
  TK_ASSIGN_OR_RETURN(Name name, ParseName(options.base));
  if (name.version == Name::Version::kNone) name.version = Name::Version::kLatest;
  v1::ListRequest request;
  request.set_prefix(name.ToString());
  TK_ASSIGN_OR_RETURN(const auto found,
                      connection.Ask<v1::ListResponse>(request, options.control.stop));
  return found.checkpoints().empty() ? "" : found.checkpoints(0).id();
}

StatusOr<Base> Base::Fetch(Connection& connection, const SaveOptions& options,
                           const std::string& latest_id, v1::ListChunksRequest request) {
  Base base;
  if (!options.reuse) return base;
  base.id_ = request.checkpoint_id();
  if (base.id_.empty()) {
    TK_ASSIGN_OR_RETURN(base.id_, options.base.empty() ? latest_id : IdOfBase(connection, options));
  }
  if (base.id_.empty()) return base;

  request.set_checkpoint_id(base.id_);
  const auto listed = connection.AskEach<v1::ListChunksResponse>(request, options.control.stop);
  if (absl::IsNotFound(listed.status())) return base;  // The base has just been deleted.
  TK_RETURN_IF_ERROR(listed.status());
  for (const v1::ListChunksResponse& chunks : *listed) {
    Place place = {chunks.segment(), chunks.first_chunk()};
    std::string_view rest = chunks.checksums();
    for (; const std::optional<Hash> checksum = Hash::Decode(rest.substr(0, Hash::kSize));
         rest.remove_prefix(Hash::kSize), ++place.second) {
      base.first_places_.emplace(*checksum, place);
      base.checksums_.emplace(place, *checksum);
    }
  }
  return base;
}

// Equal chunks are common (masks, zeros). The server reuses an old segment only if half of it is
// claimed, so prefer the chunk at the same position, and then the one after the last match.
std::optional<Base::Place> Base::Find(const Hash& checksum, Place same, Place following) const {
  const auto first = first_places_.find(checksum);
  if (first == first_places_.end()) return std::nullopt;
  for (const Place& place : {same, following}) {
    const auto there = checksums_.find(place);
    if (there != checksums_.end() && there->second == checksum) return place;
  }
  return first->second;
}

void Base::MarkAsOriginalOfCopy(const google::protobuf::RepeatedPtrField<v1::Segment>& plan) {
  uint64_t chunk_count = 0;
  const auto is_cut_alike = [&](const v1::Segment& segment) {
    const uint32_t count = ChunksOf(segment).value_or(std::vector<PlannedChunk>()).size();
    chunk_count += count;
    return checksums_.contains({segment.number(), count - 1}) &&
           !checksums_.contains({segment.number(), count});
  };
  is_original_ = std::ranges::all_of(plan, is_cut_alike) && chunk_count == checksums_.size();
}

StatusOr<Base::Comparison> Base::Compare(const v1::Segment& segment, const Source& source,
                                         const std::stop_token& stop) const {
  Comparison result;
  if (empty()) return result;
  Place same = {segment.number(), 0};
  const auto claim = [&](const Hash& checksum, Place place) {
    v1::Claim& added = *result.claims.Add();
    added.set_chunk(same.second);
    added.set_checksum(checksum.Encode());
    added.set_base_segment(place.first);
    added.set_base_chunk(place.second);
  };
  if (is_original_) {
    for (; checksums_.contains(same); ++same.second) claim(checksums_.at(same), same);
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
      ++same.second;
      ++following.second;
    }
    return CheckStop(stop);
  }));
  return result;
}

}  // namespace tensorkeep

// Finding the chunks that a base checkpoint already has.
#pragma once

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "client/lib/rpc/connection.h"
#include "core/base/hash.h"
#include "core/manifest/source.h"
#include "tensorkeep/v1/save.pb.h"

namespace tensorkeep {

using Claims = google::protobuf::RepeatedPtrField<v1::Claim>;

// Returns the id of the checkpoint that `options.base` names, or "" if its run is empty.
StatusOr<std::string> IdOfBase(Connection& connection, const SaveOptions& options);

// The chunk checksums of a base checkpoint. The const methods are safe to call from several
// threads.
class Base {
 public:
  // A segment's number, and a position among its chunks.
  using Place = std::pair<uint32_t, uint32_t>;

  // Fetches the base that the options name, or else the checkpoint `latest_id`. Returns an empty
  // Base if there is none. `request` may name the writer for which to fetch it, and the checkpoint
  // too, which then takes precedence.
  static StatusOr<Base> Fetch(Connection& connection, const SaveOptions& options,
                              const std::string& latest_id, v1::ListChunksRequest request = {});

  const std::string& id() const { return id_; }
  bool empty() const { return first_places_.empty(); }

  // Declares that the save has the same manifest and values as the base. If `plan` cuts them into
  // the same segments, Compare then claims each chunk at its own position without reading it.
  void MarkAsOriginalOfCopy(const google::protobuf::RepeatedPtrField<v1::Segment>& plan);

  struct Comparison {
    // One for each chunk of the segment that the base has.
    Claims claims;
    // The checksums of all chunks' canonical bytes, or none if they were not computed.
    std::vector<Hash> checksums;
  };

  // Compares the segment with the base. Reads and hashes the chunks,
  // unless the base is empty or MarkAsOriginalOfCopy has accepted the plan.
  StatusOr<Comparison> Compare(const v1::Segment& segment, const Source& source,
                               const std::stop_token& stop) const;

  // Returns the place of a chunk with this checksum: `same` or `following`, if it is there.
  std::optional<Place> Find(const Hash& checksum, Place same, Place following) const;

 private:
  std::string id_;
  bool is_original_ = false;
  absl::flat_hash_map<Place, Hash> checksums_;
  absl::flat_hash_map<Hash, Place> first_places_;
};

}  // namespace tensorkeep

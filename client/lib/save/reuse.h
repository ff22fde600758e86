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

// Safe to use from several threads.
class Base {
 public:
  // The base that the options ask for, given the run's latest checkpoint. One with no chunks if
  // there is none.
  static StatusOr<Base> Fetch(Connection& connection, const SaveOptions& options,
                              const std::string& latest_id);

  const std::string& id() const { return id_; }
  bool empty() const { return first_places_.empty(); }

  // For a save that has the base's manifest and values. If its plan cuts them into the same
  // segments, ClaimsFor then claims each chunk in its own place, and reads nothing.
  void TakeAsOriginalOf(const google::protobuf::RepeatedPtrField<v1::Segment>& plan);

  // Reads and hashes the segment's chunks, unless the base is empty or the original.
  StatusOr<Claims> ClaimsFor(const v1::Segment& segment, const Source& source,
                             const std::stop_token& stop) const;

 private:
  struct Place {
    uint32_t segment;
    uint32_t chunk;
  };

  std::optional<Place> Find(const Hash& checksum, Place same, Place following) const;

  std::string id_;
  bool is_original_ = false;
  absl::flat_hash_map<uint32_t, std::vector<Hash>> segments_;
  absl::flat_hash_map<Hash, Place> first_places_;
};

}  // namespace tensorkeep

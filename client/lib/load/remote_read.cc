#include "client/lib/load/remote_read.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/format/chunk_decoder.h"

namespace tensorkeep {

namespace {

// Puts the data of one Read call's messages into the targets, in order.
class Receiver {
 public:
  explicit Receiver(std::span<const MutableBytes> targets) : targets_(targets) {
    for (const MutableBytes target : targets) total_ += target.size();
    left_ = total_;
  }

  // Returns false at the first message that does not match its checksum.
  StatusOr<bool> ReceiveAll(wire::Stream& stream, ProgressMeter::Task& progress) {
    while (left_ > 0) {
      v1::ReadResponse response;
      wire::Payload data;
      TK_ASSIGN_OR_RETURN(const bool received, stream.Receive(response, &data));
      const uint64_t size = response.decoded_size() > 0 ? response.decoded_size() : data.size();
      if (!received || size > left_)
        return Damaged("the server did not send the {} bytes that were asked for", total_);
      left_ -= size;

      const std::vector<MutableBytes> places = NextPlaces(size);
      const Hash checksum = Hash::Decode(response.checksum()).value_or(Hash());
      if (!(response.decoded_size() > 0 ? Decode(data, checksum, places)
                                        : Copy(data, checksum, places))) {
        // Damaged bytes are never left in the caller's memory.
        for (const MutableBytes place : places) std::ranges::fill(place, std::byte{0});
        return false;
      }
      progress.Add(size);
    }
    return true;
  }

 private:
  std::vector<MutableBytes> NextPlaces(uint64_t size) {
    std::vector<MutableBytes> places;
    for (; size > 0; size -= places.back().size()) {
      for (; room_.empty(); targets_ = targets_.subspan(1)) room_ = targets_.front();
      places.push_back(room_.first(std::min(room_.size(), size)));
      room_ = room_.subspan(places.back().size());
    }
    return places;
  }

  static bool Copy(const wire::Payload& data, const Hash& checksum,
                   std::span<const MutableBytes> places) {
    wire::PayloadReader reader(data);
    const StatusOr<Hash> found = FillAndHash(places, [&](MutableBytes next) {
      reader.CopyTo(next);
      return OkStatus();
    });
    return found.ok() && *found == checksum;
  }

  bool Decode(const wire::Payload& data, const Hash& checksum,
              std::span<const MutableBytes> places) {
    if (places.size() != 1 || places[0].size() > kMaxChunkBytes || data.size() > places[0].size())
      return false;
    const ChunkEntry chunk = {.checksum = checksum,
                              .size = static_cast<uint32_t>(places[0].size()),
                              .stored_size = static_cast<uint32_t>(data.size()),
                              .codec = Codec::kPlanes};
    wire::PayloadReader reader(data);
    const auto read_stored = [&](MutableBytes next) {
      reader.CopyTo(next);
      return OkStatus();
    };
    return decoder_.Read(chunk, ChunkSource::kMemory, read_stored, places[0]).value_or(false);
  }

  // The targets that are still untouched, and the rest of the one before them.
  std::span<const MutableBytes> targets_;
  MutableBytes room_;
  uint64_t total_ = 0;
  uint64_t left_;
  ChunkDecoder decoder_;
};

}  // namespace

Status ReadRemotely(Connection& connection, v1::ReadRequest request,
                    std::span<const MutableBytes> targets, ProgressMeter::Task& progress,
                    uint64_t bytes_before, const std::stop_token& stop) {
  bool is_mismatched = false;
  const auto read = [&](wire::Stream& stream) -> Status {
    progress.Reach(bytes_before);
    TK_RETURN_IF_ERROR(stream.Send(request));
    TK_ASSIGN_OR_RETURN(const bool is_sound, Receiver(targets).ReceiveAll(stream, progress));
    is_mismatched = !is_sound;
    if (is_sound) return OkStatus();
    return Damaged("data from the server does not match its checksum; it changed on the way");
  };
  const auto call = [&](bool as_stored) {
    request.set_as_stored(as_stored);
    return connection.Call(*v1::ReadRequest::descriptor(), {.bulk = true, .stop = stop}, read);
  };
  // Stored bytes come unchecked. If they are damaged, the server finds and records that when it is
  // asked to check them itself.
  const Status status = call(/*as_stored=*/true);
  return is_mismatched ? call(/*as_stored=*/false) : status;
}

}  // namespace tensorkeep

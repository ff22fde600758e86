#include "client/lib/local/local_read.h"

#include <algorithm>
#include <optional>

#include "core/base/limits.h"
#include "core/base/stop.h"
#include "core/format/chunk_decoder.h"
#include "core/os/local_socket.h"

namespace tensorkeep {

namespace {

StatusOr<std::vector<Descriptor>> Redeem(const v1::Ticket& ticket) {
  constexpr std::chrono::seconds kTimeout{2};
  // On another host, anyone could have taken the socket's name.
  if (ticket.host() != LocalHostId()) return NotFound("the ticket is for another host");
  TK_ASSIGN_OR_RETURN(const LocalSocket socket, LocalSocket::Bind(ticket.socket()));
  TK_RETURN_IF_ERROR(socket.Send(ticket.socket(), ticket.client_secret()));
  TK_ASSIGN_OR_RETURN(Datagram answer, socket.Receive(kTimeout));
  if (answer.text != ticket.server_secret()) return Invalid("the socket is not the server's");
  return std::move(answer.descriptors);
}

// Reads extents into the targets of their slices. It trusts no number that the server has sent.
class ExtentReader {
 public:
  explicit ExtentReader(std::vector<Descriptor> files) : files_(std::move(files)) {}

  // Returns how many bytes of `target` it has filled and checked: all of the extent's, or none.
  uint64_t Read(const v1::Extent& extent, MutableBytes target) {
    const auto& runs = extent.runs();
    uint64_t bytes = 0;
    if (runs.size() % 3 != 0) return 0;
    for (int i = 0; i < runs.size(); i += 3) {
      if (!FitsWithin(runs[i], runs[i + 1], extent.size()) ||
          !FitsWithin(runs[i + 2], runs[i + 1], target.size()))
        return 0;
      bytes += runs[i + 1];
    }
    if (runs.size() == 3 && bytes == extent.size())
      return ReadChunk(extent, target.subspan(runs[2], bytes)) ? bytes : 0;

    // A chunk can only be checked whole.
    if (scratch_.bytes().empty()) scratch_ = PooledBuffer(kMaxChunkBytes);
    if (extent.size() > kMaxChunkBytes) return 0;
    const MutableBytes chunk = scratch_.bytes().first(extent.size());
    if (in_scratch_ != extent.checksum()) {
      in_scratch_.reset();
      if (!ReadChunk(extent, chunk)) return 0;
      in_scratch_ = extent.checksum();
    }
    for (int i = 0; i < runs.size(); i += 3)
      CopyBytes(chunk.subspan(runs[i], runs[i + 1]), target.subspan(runs[i + 2]));
    return bytes;
  }

 private:
  bool ReadChunk(const v1::Extent& extent, MutableBytes into) {
    const std::optional<Hash> checksum = Hash::Decode(extent.checksum());
    // A codec that is newer than this client is left to the server.
    if (!checksum || extent.file() >= files_.size() || extent.size() > kMaxChunkBytes ||
        extent.stored_size() > extent.size() ||
        extent.codec() > static_cast<uint32_t>(Codec::kPlanes)) {
      return false;
    }
    const ChunkEntry chunk = {.checksum = *checksum,
                              .size = extent.size(),
                              .stored_size = extent.stored_size(),
                              .codec = static_cast<Codec>(extent.codec())};
    const auto read_stored = [&](MutableBytes stored) {
      return files_[extent.file()].ReadAt(extent.offset(), stored);
    };
    return decoder_.Read(chunk, read_stored, into).value_or(false);
  }

  const std::vector<Descriptor> files_;
  ChunkDecoder decoder_;
  PooledBuffer scratch_;
  // The checksum of the chunk in `scratch_`, of which the next slice may want another part.
  std::optional<std::string> in_scratch_;
};

}  // namespace

StatusOr<std::vector<bool>> ReadLocally(Connection& connection, const v1::LocateRequest& request,
                                        std::span<const MutableBytes> targets,
                                        ProgressMeter::Task& progress,
                                        const std::stop_token& stop) {
  std::vector<bool> done(targets.size());
  const StatusOr<std::vector<v1::LocateResponse>> pages =
      connection.AskEach<v1::LocateResponse>(request, stop);
  if (absl::IsUnavailable(pages.status()) || absl::IsCancelled(pages.status()))
    return pages.status();
  if (!pages.ok() || pages->empty() || !pages->back().has_ticket()) return done;
  StatusOr<std::vector<Descriptor>> files = Redeem(pages->back().ticket());
  if (!files.ok()) {
    connection.SuspendShortcuts();
    return done;
  }

  // A slice that will be fetched again is not worth reading further.
  std::vector<bool> failed(targets.size());
  for (const v1::LocateResponse& page : *pages) {
    for (const uint32_t slice : page.declined()) {
      if (slice < failed.size()) failed[slice] = true;
    }
  }
  ExtentReader reader(*std::move(files));
  std::vector<uint64_t> filled(targets.size());
  for (const v1::LocateResponse& page : *pages) {
    for (const v1::Extent& extent : page.extents()) {
      TK_RETURN_IF_ERROR(CheckStop(stop));
      const uint32_t slice = extent.slice();
      if (slice >= targets.size() || failed[slice]) continue;
      const uint64_t bytes = reader.Read(extent, targets[slice]);
      failed[slice] = bytes == 0;
      filled[slice] += bytes;
      progress.Add(bytes);
    }
  }
  for (size_t i = 0; i < targets.size(); ++i)
    done[i] = !failed[i] && filled[i] == targets[i].size();
  return done;
}

}  // namespace tensorkeep

#include "client/lib/save/chunks.h"

#include "core/base/buffer_pool.h"
#include "core/base/limits.h"
#include "core/base/stop.h"
#include "core/tensor/byte_order.h"

namespace tensorkeep {

Status ForEachGroup(const Source& source, std::span<const PlannedChunk> chunks, v1::ByteOrder order,
                    absl::FunctionRef<Status(wire::Payload&)> visit) {
  while (!chunks.empty()) {
    wire::Payload payload;
    std::shared_ptr<PooledBuffer> buffer;
    std::vector<Fill> fills;
    for (uint64_t bytes = 0; !chunks.empty() && bytes + chunks[0].size <= kMaxChunkBytes;
         chunks = chunks.subspan(1)) {
      const auto& [from, size] = chunks[0];
      std::optional<Bytes> piece =
          order == source.natural_order() ? source.Borrow(from, size) : std::nullopt;
      if (!piece) {
        if (!buffer) buffer = std::make_shared<PooledBuffer>(kMaxChunkBytes);
        fills.push_back({from, buffer->bytes().subspan(bytes, size)});
        piece = fills.back().into;
      }
      payload.pieces.push_back(*piece);
      bytes += size;
    }
    TK_RETURN_IF_ERROR(source.Read(fills, order));
    payload.owner = std::move(buffer);
    TK_RETURN_IF_ERROR(visit(payload));
  }
  return OkStatus();
}

StatusOr<Hash> ChecksumOf(const v1::Segment& segment, const Source& source,
                          const std::stop_token& stop) {
  TK_ASSIGN_OR_RETURN(const std::vector<PlannedChunk> chunks, ChunksOf(segment));
  std::string checksums;
  TK_RETURN_IF_ERROR(ForEachGroup(source, chunks, kCanonicalOrder, [&](const wire::Payload& group) {
    for (const Bytes chunk : group.pieces) checksums += HashOf(chunk).Encode();
    return CheckStop(stop);
  }));
  return HashOf(AsBytes(checksums));
}

}  // namespace tensorkeep

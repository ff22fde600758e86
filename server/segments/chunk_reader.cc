#include "server/segments/chunk_reader.h"

#include "core/base/limits.h"
#include "server/segments/object_io.h"

namespace tensorkeep::server {

namespace {

Status Mismatched(const ChunkEntry& chunk) {
  return Damaged("the chunk at byte {} of {} does not match its checksum", chunk.offset,
                 ObjectName(chunk.holder, kSegmentKind));
}

}  // namespace

void ChunkReader::Expect(const ChunkEntry& chunk) {
  if (chunk.link) ExpectBase(chunk.link->base);
  ExpectStored(chunk);
}

void ChunkReader::ExpectStored(const ChunkEntry& chunk) {
  ahead_.Expect(ObjectName(chunk.holder, kSegmentKind), chunk.offset, chunk.stored_size);
}

void ChunkReader::ExpectBase(const ChunkEntry& base) {
  bases_ahead_.Expect(ObjectName(base.holder, kSegmentKind), base.offset, base.stored_size);
}

Status ChunkReader::ReadStored(const ChunkEntry& chunk, ReadAhead& ahead, MutableBytes into) {
  constexpr size_t kMostOpen = 4;
  last_holder_ = chunk.holder;
  const std::string name = ObjectName(chunk.holder, kSegmentKind);
  const auto read = [&]() -> Status {
    TK_ASSIGN_OR_RETURN(const bool taken, ahead.Take(name, chunk.offset, into));
    if (taken) return OkStatus();

    auto object = open_.find(chunk.holder);
    if (object == open_.end()) {
      if (open_.size() == kMostOpen) open_.clear();
      TK_ASSIGN_OR_RETURN(auto opened, objects_.Open(name));
      object = open_.emplace(chunk.holder, std::move(opened)).first;
    }
    return object->second->ReadAt(chunk.offset, into);
  };
  return MissingIsDamage(read(), name);
}

Status ChunkReader::ReadUnchecked(const ChunkEntry& chunk, MutableBytes into) {
  return ReadStored(chunk, ahead_, into);
}

Status ChunkReader::Decode(const ChunkEntry& chunk, ReadAhead& ahead, MutableBytes into) {
  const auto read_stored = [&](MutableBytes stored) { return ReadStored(chunk, ahead, stored); };
  TK_ASSIGN_OR_RETURN(const bool is_sound,
                      decoder_.Read(chunk, ChunkSource::kDevice, read_stored, into));
  if (is_sound) return OkStatus();
  if (cache_ == nullptr) return Mismatched(chunk);
  // The fault may be the cache's, so let the store decide.
  cache_->Forget(ObjectName(chunk.holder, kSegmentKind), chunk.offset, chunk.stored_size);
  ChunkReader uncached(objects_);
  Status status = uncached.Read(chunk, into);
  last_holder_ = uncached.last_holder();
  return status;
}

StatusOr<Bytes> ChunkReader::ReadBase(const ChunkEntry& base) {
  if (base_.bytes().empty()) base_ = PooledBuffer(kMaxChunkBytes);
  const MutableBytes bytes = base_.bytes().first(base.size);
  if (const std::pair place(base.holder, base.offset); base_place_ != place) {
    base_place_.reset();
    TK_RETURN_IF_ERROR(Decode(base, bases_ahead_, bytes));
    base_place_ = place;
  }
  return Bytes(bytes);
}

Status ChunkReader::Read(const ChunkEntry& chunk, MutableBytes into) {
  if (chunk.link) {
    TK_ASSIGN_OR_RETURN(const Bytes base, ReadBase(chunk.link->base));
    CopyBytes(base, into);
  }
  return Decode(chunk, ahead_, into);
}

Status ChunkReader::CheckDelta(const ChunkEntry& delta) {
  const PooledBuffer stored(delta.stored_size);
  TK_RETURN_IF_ERROR(ReadUnchecked(delta, stored.bytes()));
  return HashOf(stored.bytes()) == delta.link->stored_checksum ? OkStatus() : Mismatched(delta);
}

}  // namespace tensorkeep::server

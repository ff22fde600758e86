#include "server/segments/chunk_reader.h"

#include "server/segments/object_io.h"

namespace tensorkeep::server {

void ChunkReader::Expect(const ChunkEntry& chunk) {
  ahead_.Expect(ObjectName(chunk.holder, kSegmentKind), chunk.offset, chunk.stored_size);
}

Status ChunkReader::ReadStored(const ChunkEntry& chunk, MutableBytes into) {
  constexpr size_t kMostOpen = 4;
  const std::string name = ObjectName(chunk.holder, kSegmentKind);
  TK_ASSIGN_OR_RETURN(const bool taken, ahead_.Take(name, chunk.offset, into));
  if (taken) return OkStatus();

  auto object = open_.find(chunk.holder);
  if (object == open_.end()) {
    if (open_.size() == kMostOpen) open_.clear();
    TK_ASSIGN_OR_RETURN(auto opened, objects_.Open(name));
    object = open_.emplace(chunk.holder, std::move(opened)).first;
  }
  return object->second->ReadAt(chunk.offset, into);
}

Status ChunkReader::ReadUnchecked(const ChunkEntry& chunk, MutableBytes into) {
  const Status read = ReadStored(chunk, into);
  return read.ok() ? read : MissingIsDamage(read, ObjectName(chunk.holder, kSegmentKind));
}

Status ChunkReader::Read(const ChunkEntry& chunk, MutableBytes into) {
  const auto read_stored = [&](MutableBytes stored) { return ReadUnchecked(chunk, stored); };
  TK_ASSIGN_OR_RETURN(const bool is_sound, decoder_.Read(chunk, read_stored, into));
  if (is_sound) return OkStatus();
  if (cache_ != nullptr) {
    // The fault may be the cache's, so let the store decide.
    cache_->Forget(ObjectName(chunk.holder, kSegmentKind), chunk.offset, chunk.stored_size);
    return ChunkReader(objects_).Read(chunk, into);
  }
  return Damaged("the chunk at byte {} of {} does not match its checksum", chunk.offset,
                 ObjectName(chunk.holder, kSegmentKind));
}

}  // namespace tensorkeep::server

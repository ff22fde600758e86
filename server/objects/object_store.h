// The interface to an object store, which holds immutable bytes under unique names.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/os/os.h"
#include "core/os/range_reader.h"

namespace tensorkeep::server {

class ChunkCache;

// Writes one new object. Until Finish succeeds, the object may exist in part, and its creator must
// delete it. Not thread-safe.
class ObjectWriter {
 public:
  virtual ~ObjectWriter() = default;

  // Returns a buffer, of up to 2 MiB, in which to build the next bytes. Advance then appends them
  // to the object.
  virtual StatusOr<MutableBytes> Reserve(uint64_t size) = 0;
  virtual void Advance(uint64_t size) = 0;

  virtual Status Append(Bytes bytes) = 0;

  // OK means that the object survives a loss of power.
  virtual Status Finish() = 0;
};

// Reads ranges of one object. Not thread-safe.
class ObjectReader {
 public:
  virtual ~ObjectReader() = default;

  // OUT_OF_RANGE if the object ends first.
  virtual Status ReadAt(uint64_t offset, MutableBytes into) = 0;
  virtual StatusOr<uint64_t> Size() = 0;
};

// Safe to use from several threads.
class ObjectStore {
 public:
  virtual ~ObjectStore() = default;

  // Starts a new object of at most `max_size` bytes. The name must not be in use.
  virtual StatusOr<std::unique_ptr<ObjectWriter>> Create(const std::string& name,
                                                         uint64_t max_size) = 0;

  // Writes a whole object durably, replacing any that has the name. The change is atomic, for
  // readers and across a crash. The default suits a store whose writes are already atomic.
  virtual Status Replace(const std::string& name, Bytes bytes) {
    TK_ASSIGN_OR_RETURN(const std::unique_ptr<ObjectWriter> object, Create(name, bytes.size()));
    TK_RETURN_IF_ERROR(object->Append(bytes));
    return object->Finish();
  }

  // A missing object gives NOT_FOUND, either from this call or from the reader's methods.
  virtual StatusOr<std::unique_ptr<ObjectReader>> Open(const std::string& name) = 0;

  // Drops any cached copy of the object, so that the next read comes from the medium. This is only
  // a hint.
  virtual void Evict(const std::string& name) = 0;

  // Deletes the objects durably. A name that does not exist is not an error.
  virtual Status Delete(std::span<const std::string> names) = 0;

  // Returns the names of all objects, sorted.
  virtual StatusOr<std::vector<std::string>> List() = 0;

  // Returns the free space that saves may reserve, or nothing if the store knows of no limit.
  virtual StatusOr<std::optional<uint64_t>> FreeBytes() = 0;

  // Returns the size and free space of the disk that holds the store, if that disk is local.
  virtual StatusOr<std::optional<DiskSpace>> Disk() { return std::nullopt; }

  // Returns the absolute path of the folder that holds the objects as files of their own names, if
  // clients on this host should read them there.
  virtual std::optional<Path> SharedFolder() const { return std::nullopt; }

  // Records that the bytes at `offset` are about to be read from the object's file, and returns
  // what that read should do with the page cache.
  virtual CacheUse NoteRead(const std::string& /*name*/, uint64_t /*offset*/) {
    return CacheUse::kFill;
  }

  // Whether the store is across a network. If so, each read waits for a round trip, any call may
  // return UNAVAILABLE, and a write that failed may still take effect later.
  virtual bool is_remote() const { return false; }

  // Returns the local cache of a remote store, or null.
  virtual ChunkCache* chunk_cache() { return nullptr; }

  // Returns a warning for operators if the store keeps the bytes of deleted objects, as a versioned
  // bucket does, and "" if deletion frees them. The first call may send a request; later calls are
  // cheap.
  virtual std::string KeepsDeletedBytes() { return ""; }

  // After a write has failed for lack of space on this server alone, as in its spool, returns
  // UNAVAILABLE until such an object fits again. Cheap enough to call every second.
  virtual Status CheckRoomToWrite() { return OkStatus(); }
};

}  // namespace tensorkeep::server
